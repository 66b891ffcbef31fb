// Turns a visitor's file into a mel, whose frames lie end to end.
import { load } from "./built/npyjs.js";
import { facts, melOf } from "./models.js";

const MOST_SECONDS = 300;
const MOST_BYTES = 2 ** 28;

export async function melIn(file) {
  if (file.size > MOST_BYTES) throw new Error("It is over 256 MB. Choose a shorter one.");
  const bytes = await file.arrayBuffer();
  return file.name.toLowerCase().endsWith(".npy") ? storedMel(bytes) : melOf(await samplesIn(bytes));
}

async function samplesIn(bytes) {
  const decoder = new OfflineAudioContext(1, 1, facts.sampleRate);
  const sound = await decoder.decodeAudioData(bytes).catch(() => {
    throw new Error("It is neither a .npy file nor audio that this browser plays.");
  });
  requireLength(sound.duration);
  const channels = Array.from({ length: sound.numberOfChannels }, (_, i) => sound.getChannelData(i));
  return channels[0].map((_, i) => channels.reduce((sum, each) => sum + each[i], 0) / channels.length);
}

async function storedMel(bytes) {
  const { bands, hop, sampleRate } = facts;
  const { data, shape, fortranOrder } = await load(bytes);
  const sides = shape.length === 3 && shape[0] === 1 ? shape.slice(1) : shape;
  if (sides.length !== 2 || !sides.includes(bands)) {
    throw new Error(`Its shape is (${shape.join(", ")}), but a mel has (frames, ${bands}).`);
  }
  const frames = (sides[0] * sides[1]) / bands;
  requireLength((frames * hop) / sampleRate);
  const liesByFrame = (sides[1] === bands) !== fortranOrder;
  const place = (i) => (liesByFrame ? i : (i % bands) * frames + Math.floor(i / bands));
  const mel = Float32Array.from({ length: frames * bands }, (_, i) => Number(data[place(i)]));
  const [low, high] = [Math.min, Math.max].map((pick) => mel.reduce((a, b) => pick(a, b)));
  // Speech in natural logs has quiet parts. Decibels go lower, and log10 or scaled mels not as low.
  if (!(low > -25 && low < -5.5 && high < 4)) {
    throw new Error(
      `It runs from ${low.toFixed(1)} to ${high.toFixed(1)}, unlike speech in natural logs. ` +
        "Convert it with kerasgen.audio.convert_mel.",
    );
  }
  return mel;
}

function requireLength(seconds) {
  if (!seconds) throw new Error("It is empty.");
  if (seconds > MOST_SECONDS) throw new Error("It lasts over five minutes. Choose a shorter one.");
}
