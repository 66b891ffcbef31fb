// The controls of browser.md.
import { melIn } from "./files.js";
import { built, emoji, facts, vocoder } from "./models.js";

const LEAD_SECONDS = 0.1; // Before the first piece plays, so that the next is ready in time.
const WIDEST_CANVAS = 4096;

const speech = (selector) => document.querySelector(`#vocoder ${selector}`);
const drawing = (selector) => document.querySelector(`#emoji ${selector}`);
let speaker = null; // Closing it ends a playback.

function stop() {
  speaker?.close();
  speaker = null;
}

async function play(file) {
  stop();
  const mine = (speaker = new AudioContext({ sampleRate: facts.sampleRate }));
  const say = (text) => mine === speaker && (speech("[role=status]").textContent = text);
  speech("a").hidden = true;
  try {
    say("Loading…");
    const mel = await melIn(file);
    const stream = await vocoder();
    const total = (mel.length / facts.bands) * facts.hop;
    const [wave, began] = [new Float32Array(total), performance.now()];
    let [filled, due] = [0, 0];
    showMel(mel);
    say("Vocoding…");
    for await (const piece of stream(mel, 0)) {
      if (mine !== speaker) return;
      due = due > mine.currentTime ? due : mine.currentTime + LEAD_SECONDS;
      due += schedule(mine, piece, due);
      wave.set(piece, filled);
      filled += piece.length;
      speech("progress").value = filled / total;
    }
    const [seconds, spent] = [total / facts.sampleRate, (performance.now() - began) / 1000];
    say(`${file.name}: ${seconds.toFixed(1)} s, at ${(seconds / spent).toFixed(1)} times real time.`);
    offer(wave);
  } catch (error) {
    say(`${file.name}: ${error.message}`);
  }
}

function schedule(context, samples, time) {
  const buffer = context.createBuffer(1, samples.length, facts.sampleRate);
  buffer.copyToChannel(samples, 0);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(context.destination);
  source.start(Math.round(time * facts.sampleRate) / facts.sampleRate); // Between samples, it clicks.
  return buffer.duration;
}

function showMel(mel) {
  const { bands } = facts;
  const [frames, canvas] = [mel.length / bands, speech("canvas")];
  const image = new ImageData(Math.min(frames, WIDEST_CANVAS), bands);
  for (let i = 0; i < image.width * bands; i++) {
    const frame = Math.floor(((i % image.width) * frames) / image.width);
    const level = (mel[(frame + 1) * bands - 1 - Math.floor(i / image.width)] + 10) / 11;
    image.data.set([400 * level - 60, 480 * level - 240, 120 - 60 * level, 255], 4 * i);
  }
  paint(canvas, image);
  speech("progress").value = 0;
  canvas.hidden = speech("progress").hidden = false;
}

function offer(wave) {
  const [file, link] = [new wavefile.WaveFile(), speech("a")];
  file.fromScratch(1, facts.sampleRate, "32f", wave);
  URL.revokeObjectURL(link.href);
  link.href = URL.createObjectURL(new Blob([file.toBuffer()], { type: "audio/wav" }));
  link.hidden = false;
}

function paint(canvas, image) {
  Object.assign(canvas, { width: image.width, height: image.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

async function drawFour() {
  const [button, status, label] = [drawing("button"), drawing("[role=status]"), drawing("select").selectedIndex];
  button.disabled = true;
  status.textContent = "Drawing…";
  try {
    for (const seed of crypto.getRandomValues(new Int32Array(4))) {
      const canvas = paint(document.createElement("canvas"), await emoji(label, seed));
      canvas.title = `${facts.categories[label]}, seed ${seed}`;
      drawing(".pictures").append(canvas);
    }
    status.textContent = "";
  } catch (error) {
    status.textContent = error.message;
  }
  button.disabled = false;
}

speech("input").onchange = ({ target }) => {
  if (target.files.length) play(target.files[0]);
  target.value = ""; // So that the same file can be chosen again.
};
speech(".drop").ondragover = (event) => event.preventDefault();
speech(".drop").ondrop = (event) => {
  event.preventDefault();
  if (event.dataTransfer.files.length) play(event.dataTransfer.files[0]);
};
speech(".example").onclick = async () =>
  play(new File([await (await fetch(built("example.npy"))).blob()], "example.npy"));
speech(".stop").onclick = () => {
  stop();
  speech("[role=status]").textContent = "";
};
drawing("select").append(...facts.categories.map((name) => new Option(name)));
drawing("button").onclick = drawFour;
