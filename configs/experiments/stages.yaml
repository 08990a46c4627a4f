# What each stage of the bundled model's recipe adds, and what its teacher and tokenizer allow.
temperature: 0.3
out: runs/experiments/stages
rows:
  Colour: [runs/mini/colour/latest.pth]
  SFT: [runs/mini/sft/latest.pth]
  Polished: [runs/mini/sft.pth]
  GRPO: [runs/mini/grpo.pth]
  Teacher: [teacher]
  Teacher, first tokenizer: ["tokenized:runs/mini/colour/latest.pth"]
  Teacher, sharpened: ["tokenized:runs/mini/sft/latest.pth"]
