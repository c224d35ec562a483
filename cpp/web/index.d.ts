/** RGBA, row by row. `new ImageData(data, width, height)` shows it. */
export interface Picture {
  width: number;
  height: number;
  data: Uint8ClampedArray<ArrayBuffer>;
  /** Its class, if the model or the classifier has classes. */
  label?: number;
}

/**
 * An ImageData will do. Bytes are [count][height][width][grey, grey and alpha, RGB or RGBA], and
 * are laid on white. Floats are [count][channels][height][width], as adm.h takes them.
 */
export interface Images {
  width: number;
  height: number;
  data: Uint8Array | Uint8ClampedArray | Float32Array;
  /** Default: 1, which serves every sample. */
  count?: number;
}

export interface LoadOptions {
  /** A second GGUF file, which guides each picture toward its class. */
  classifier?: Source;
  /** Default: the cores, up to 8. A page that is not cross-origin isolated always gets 1. */
  threads?: number;
  /** "exact" multiplies floats. The default is "fast", unless all weights are f32. */
  precision?: "exact" | "fast";
  signal?: AbortSignal;
}

export interface Controls {
  /** Cancels the call, which then rejects with the signal's reason. The model stays usable. */
  signal?: AbortSignal;
  /** After each pass, and about ten times a second within one. */
  onProgress?: (done: number, total: number) => void;
}

/** The names, ranges and defaults are those of adm_sample_options in adm.h. */
export interface Options extends Controls {
  num_samples?: number;
  /** Picture i has the seed `seed + i`. */
  seed?: number | bigint;
  sampler?: string;
  steps?: number;
  respacing?: string;
  sigmas?: ArrayLike<number>;
  eta?: number;
  /** One class for all pictures, or one for each. */
  labels?: number | ArrayLike<number>;
  batch_size?: number;
  classifier_scale?: number;
  guidance_scale?: number;
}

export interface SampleOptions extends Options {
  /** Each step's estimates of the pictures from `first` on. A latent model has none. */
  onPreview?: (pictures: Picture[], first: number) => void;
  width?: number;
  height?: number;
  low_res?: Images;
  condition?: Images;
}

export interface RestoreOptions extends Options {
  /** One value for each pixel, white in the hole. */
  mask?: Images;
  factor?: number;
  resample?: number;
  noise_level?: number;
  strength?: number;
  /** One value for each pixel. */
  kernel?: Images;
  blur?: number;
}

export interface Info {
  kind: "unet" | "upsampler" | "classifier" | "conditioned" | "inpainter";
  /** Of a picture in training. */
  width: number;
  height: number;
  channels: number;
  class_count: number;
  is_latent: boolean;
  weight_type: string;
  precision: "exact" | "fast";
  checksum: string;
  threads: number;
}

export interface Plan {
  width: number;
  height: number;
  sampler: string;
  steps: number;
  /** Through the network, for each picture. */
  passes: number;
  class_count: number;
}

/** Calls take their turns. */
export interface Model {
  readonly info: Info;
  sample(options?: SampleOptions): Promise<Picture[]>;
  restore(task: Task, image: Images, options?: RestoreOptions): Promise<Picture[]>;
  /** Checks the options of `sample`, and fills in their defaults. */
  plan(options?: SampleOptions): Promise<Plan>;
  /** One pass through the network, as adm_forward makes it. */
  forward(
    x: Images,
    timesteps: number | ArrayLike<number>,
    options?: Controls & Pick<SampleOptions, "labels" | "condition">,
  ): Promise<Float32Array>;
  /** Ends the worker, which frees the model. Calls that have not finished reject. */
  close(): void;
}

export type Task = "inpaint" | "upscale" | "colorize" | "edit" | "deblur" | "denoise";
export type Source = Blob | ArrayBuffer | ArrayBufferView;

/** Its message names the cause and the remedy. It may quote the file, so show it as text. */
export class AdmError extends Error {
  code: "argument" | "file" | "old_format" | "memory" | "device" | "compute" | "cancelled";
}

/** Loads a GGUF file into a worker of its own. */
export function load(source: Source, options?: LoadOptions): Promise<Model>;
