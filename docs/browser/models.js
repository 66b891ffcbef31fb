// Runs the exports that scripts/docs_browser.py builds with the site.
import * as ort from "./built/ort.wasm.min.mjs";

export const built = (name) => new URL(`built/${name}`, import.meta.url).href;
export const facts = await (await fetch(built("facts.json"))).json();

// More threads would need headers that static hosts do not send. The worker keeps the page responsive.
Object.assign(ort.env.wasm, { numThreads: 1, proxy: true });

const sessions = new Map();

function session(name) {
  if (!sessions.has(name)) {
    const opening = ort.InferenceSession.create(built(`${name}.onnx`));
    opening.catch(() => sessions.delete(name)); // So that a failed download is tried again.
    sessions.set(name, opening);
  }
  return sessions.get(name);
}

const integer = (value, shape = []) => new ort.Tensor("int32", [value], shape);

/** The frames of a mel, laid end to end, from mono samples at the vocoder's rate. */
export async function melOf(samples) {
  const audio = new ort.Tensor("float32", samples, [1, samples.length]);
  return (await (await session("vocoder_mel")).run({ audio })).mel.data;
}

/** Loads the vocoder, and returns a generator of a mel's audio, piece by piece. */
export async function vocoder() {
  const model = await session("vocoder_stream");
  const shapes = Object.fromEntries(model.inputMetadata.map(({ name, shape }) => [name, shape]));
  const [size, bands] = shapes.mel;
  return async function* (mel, seed) {
    let state = new ort.Tensor("float32", new Float32Array(shapes.state[0]));
    for (let first = 0; ; first += size * bands) {
      const given = mel.subarray(first, first + size * bands);
      const chunk = new Float32Array(size * bands);
      chunk.set(given);
      const made = await model.run({
        mel: new ort.Tensor("float32", chunk, shapes.mel),
        frames: integer(given.length / bands),
        seed: integer(seed),
        state,
      });
      state = made.next_state;
      if (made.samples.data[0]) yield made.audio.data.subarray(0, made.samples.data[0]);
      if (made.done.data[0]) return;
    }
  };
}

export async function emoji(label, seed) {
  const inputs = { count: integer(1), seed: integer(seed), labels: integer(label, [1]) };
  const { images } = await (await session("emoji")).run(inputs);
  return new ImageData(new Uint8ClampedArray(images.data), images.dims[2]);
}
