/** Elements in row-major order. Bools are bytes, half types are float32, and a complex number is two floats. */
export type Elements =
  | Int8Array
  | Uint8Array
  | Int16Array
  | Uint16Array
  | Int32Array
  | Uint32Array
  | BigInt64Array
  | BigUint64Array
  | Float32Array
  | Float64Array;

export interface Input {
  data: Elements | Uint8ClampedArray | readonly (number | bigint | boolean)[];
  shape: readonly number[];
}

export interface Output {
  data: Elements;
  shape: number[];
  dtype: string;
}

/** A size that varies is text. An input that is a size has no dtype, and is given as a number. */
export interface Port {
  name: string;
  dtype: string | null;
  shape: (number | string)[];
}

export interface Progress {
  /** Bytes. */
  loaded: number;
  total: number;
}

export interface Options {
  onProgress?: (progress: Progress) => void;
  /** A `GPUDevice` of the page's own. */
  device?: object;
}

export interface Program {
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  /** Calls take their turns, and each sees the state that the last one left. */
  run(...inputs: (Input | number)[]): Promise<Output[]>;
  /** Frees its memory on the GPU, once the calls already made are done. */
  dispose(): Promise<void>;
}

/** The program in a folder, by default this module's own. A relative URL starts from the page's. */
export function load(folder?: string | URL, options?: Options): Promise<Program>;
