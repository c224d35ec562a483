// A picture, and the hole that a pointer or the keyboard paints on it.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEY_STEPS = 32; // across the picture
const UNDO_LEVELS = 10;

export function paint(canvas, { width, height, data }) {
  Object.assign(canvas, { width, height });
  canvas.getContext("2d").putImageData(new ImageData(data, width, height), 0, 0);
}

export class Easel {
  picture;
  isLocked = false;
  #history = [];
  #at = [0, 0]; // the brush, in the picture's pixels
  #frame;
  #canvas;
  #cursor;
  #brush;
  #pen;

  /** `frame` holds two canvases and a cursor. `brush` is a slider, in percent of the shorter side. */
  constructor(frame, brush) {
    const [canvas, hole, cursor] = frame.children;
    [this.#frame, this.#canvas, this.#cursor, this.#brush] = [frame, canvas, cursor, brush];
    this.#pen = hole.getContext("2d", { willReadFrequently: true });
    frame.onpointerdown = frame.onpointermove = (event) => this.#point(event);
    frame.onkeydown = (event) => this.#press(event);
  }

  get holdsWork() {
    return this.#history.length > 0;
  }

  open(picture) {
    this.#history = [];
    this.#set(picture);
    this.#frame.style.setProperty("--ratio", picture.width / picture.height);
    this.#move([picture.width / 2, picture.height / 2], false);
  }

  /** Takes a result in place of the picture and its hole. */
  replace(picture) {
    this.#remember();
    this.#set(picture);
  }

  undo() {
    const before = this.#history.pop();
    if (!before) return;
    this.#set(before.picture);
    this.#pen.putImageData(before.hole, 0, 0);
  }

  /** One byte for each pixel, white in the hole. */
  mask() {
    const { width, height, data } = this.#hole();
    return { width, height, data: new Uint8Array(width * height).map((_, i) => data[4 * i + 3]) };
  }

  #hole() {
    return this.#pen.getImageData(0, 0, this.picture.width, this.picture.height);
  }

  #set(picture) {
    this.picture = picture;
    Object.assign(this.#pen.canvas, { width: picture.width, height: picture.height }); // clears it
    paint(this.#canvas, picture);
  }

  #remember() {
    this.#history = [...this.#history, { picture: this.picture, hole: this.#hole() }].slice(
      -UNDO_LEVELS,
    );
  }

  #point(event) {
    if (!this.picture || this.isLocked) return;
    const box = this.#canvas.getBoundingClientRect();
    const scale = this.picture.width / box.width;
    const to = [(event.clientX - box.x) * scale, (event.clientY - box.y) * scale];
    if (event.type === "pointerdown" && event.button === 0) {
      this.#frame.setPointerCapture(event.pointerId);
      this.#remember();
      this.#at = to;
    }
    this.#move(to, this.#frame.hasPointerCapture(event.pointerId));
  }

  #press(event) {
    const way = event.key === " " ? [0, 0] : ARROWS[event.key];
    if (!way || !this.picture || this.isLocked) return;
    event.preventDefault();
    const paints = event.key === " " || event.shiftKey;
    if (paints && !event.repeat) this.#remember();
    const sides = [this.picture.width, this.picture.height];
    const step = Math.max(1, Math.min(...sides) / KEY_STEPS);
    this.#move(
      sides.map((side, i) => Math.max(0, Math.min(side, this.#at[i] + step * way[i]))),
      paints,
    );
  }

  #move([x, y], paints) {
    const { width, height } = this.picture;
    const radius = Math.max(0.75, (Math.min(width, height) * this.#brush.value) / 200);
    const [fromX, fromY] = this.#at;
    const dabs = Math.ceil((4 * Math.hypot(x - fromX, y - fromY)) / radius) || 1;
    for (let i = 0; paints && i <= dabs; i++) {
      this.#dab(fromX + ((x - fromX) * i) / dabs, fromY + ((y - fromY) * i) / dabs, radius);
    }
    this.#at = [x, y];
    Object.assign(this.#cursor.style, {
      left: `${(100 * x) / width}%`,
      top: `${(100 * y) / height}%`,
      width: `${(200 * radius) / width}%`,
    });
  }

  // By rows, since a drawn circle's soft edge would not show which pixels are in the hole.
  #dab(x, y, radius) {
    this.#pen.fillStyle = "#ff2d8a";
    for (let row = Math.round(y - radius); row < Math.round(y + radius); row++) {
      const half = Math.sqrt(Math.max(0, radius ** 2 - (row + 0.5 - y) ** 2));
      const left = Math.round(x - half);
      this.#pen.fillRect(left, row, Math.round(x + half) - left, 1);
    }
  }
}
