// Byte-pair encoding as SmolLM2 has it. The model's special tokens are not looked for, so a user's text stays text.

const WORDS = /'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{White_Space}\p{L}\p{N}]+|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+/gu;

// A vocabulary writes each byte as a printable letter. Those that are not one already take the letters from 256.
const isPrintable = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
let moved = 256;
const LETTERS = Array.from({ length: 256 }, (_, byte) => String.fromCodePoint(isPrintable(byte) ? byte : moved++));

export class Tokenizer {
  constructor({ pieces, merges }) {
    this.pieces = pieces;
    this.numbers = new Map(pieces.map((piece, number) => [piece, number]));
    this.ranks = new Map(merges.map((pair, rank) => [pair, rank]));
  }

  encode(text) {
    // Each digit is a word.
    const words = text.split(/(\p{N})/u).flatMap((part) => part.match(WORDS) ?? []);
    return words.flatMap((word) => this.#merged(word)).map((piece) => this.numbers.get(piece));
  }

  #merged(word) {
    const pieces = Array.from(new TextEncoder().encode(word), (byte) => LETTERS[byte]).filter((own) => this.numbers.has(own));
    for (;;) {
      const ranks = pieces.slice(1).map((piece, at) => this.ranks.get(`${pieces[at]} ${piece}`) ?? Infinity);
      const best = Math.min(...ranks);
      if (best === Infinity) return pieces;
      const at = ranks.indexOf(best);
      pieces.splice(at, 2, pieces[at] + pieces[at + 1]);
    }
  }

  /** Gives the text that each token adds. A character may take several. */
  decoder() {
    const text = new TextDecoder();
    const bytes = (token) => Uint8Array.from(this.pieces[token] ?? "", (letter) => LETTERS.indexOf(letter));
    return (token) => text.decode(bytes(token), { stream: true });
  }
}
