"""python scripts/merge_grpo_lora.py --sft_ckpt A --grpo_ckpt B --out C"""

from stylevar.merge import main
from stylevar.utils.errors import run_command

if __name__ == "__main__":
    run_command(main)
