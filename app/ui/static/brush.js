// A mask that is brushed over the photograph: white on black, in the photograph's shape.
const canvas = document.querySelector("#easel canvas");
const pen = canvas.getContext("2d");
let showing = [];

// Show this mask on this photograph, unless the canvas already does.
export async function showMask(content, mask) {
  const wanted = [content?.preview, mask?.preview];
  if (!wanted[0] || (mask && !mask.preview) || wanted.every((part, i) => part === showing[i])) return;
  const keepStrokes = mask?.brushed && mask === showing.brushed && wanted[0] === showing[0];
  const mine = (showing = wanted);
  if (keepStrokes) return;
  const [photograph, drawn] = await Promise.all(wanted.map((blob) => blob && createImageBitmap(blob)));
  if (showing !== mine) return;
  Object.assign(canvas, { width: photograph.width, height: photograph.height });
  pen.fillRect(0, 0, canvas.width, canvas.height);
  if (drawn) pen.drawImage(drawn, 0, 0, canvas.width, canvas.height);
}

// `choose` is given a function for the mask's bytes after each stroke, and returns the new image.
export function onBrushed(choose) {
  let last = null;
  const stroke = (event) => {
    const box = canvas.getBoundingClientRect();
    const point = [((event.clientX - box.left) / box.width) * canvas.width, ((event.clientY - box.top) / box.height) * canvas.height];
    pen.strokeStyle = document.querySelector("#erase").checked ? "black" : "white";
    pen.lineWidth = (document.querySelector("#brush-size").value / 100) * Math.max(canvas.width, canvas.height);
    pen.lineCap = "round";
    pen.beginPath();
    pen.moveTo(...(last ?? point));
    pen.lineTo(point[0] + 0.01, point[1]);
    pen.stroke();
    last = point;
  };
  canvas.onpointerdown = (event) => (canvas.setPointerCapture(event.pointerId), stroke(event));
  canvas.onpointermove = (event) => last && stroke(event);
  canvas.onlostpointercapture = () => {
    last = null;
    showing.brushed = choose(() => new Promise((resolve) => canvas.toBlob(resolve)));
  };
}
