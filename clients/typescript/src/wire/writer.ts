/** Longer texts are faster through Node's native encoder. */
const SHORT_TEXT = 64;
const LONGEST_HEAD = 16;

/** Appends protobuf fields to a buffer that grows. A `key` is a field's number and wire type, as they are encoded. */
export class Writer {
  length = 0;
  #bytes = Buffer.allocUnsafe(4096);

  /** Hands over a copy of what was written, and starts again. */
  take(): Buffer {
    const taken = Buffer.from(this.#bytes.subarray(0, this.length));
    if (this.#bytes.length > 2 << 20) this.#bytes = Buffer.allocUnsafe(4096);
    this.length = 0;
    return taken;
  }

  /** Takes a whole number from 0 to 2^53. */
  uint(key: number, value: number): void {
    this.#reserve(0);
    this.#varint(key);
    this.#varint(value);
  }

  uint64(key: number, value: bigint): void {
    this.#reserve(0);
    this.#varint(key);
    for (; value > 0x7fn; value >>= 7n) this.#bytes[this.length++] = Number(value & 0x7fn) | 0x80;
    this.#bytes[this.length++] = Number(value);
  }

  double(key: number, value: number): void {
    this.#reserve(0);
    this.#varint(key);
    this.length = this.#bytes.writeDoubleLE(value, this.length);
  }

  bytes(key: number, value: Uint8Array): void {
    this.uint(key, value.length);
    this.#reserve(value.length);
    this.#bytes.set(value, this.length);
    this.length += value.length;
  }

  text(key: number, value: string): void {
    if (value.length <= SHORT_TEXT && key < 0x80 && this.#ascii(key, value)) return;
    if (!value.isWellFormed()) throw new TypeError("its text has half of a surrogate pair, which UTF-8 cannot hold");
    const length = Buffer.byteLength(value);
    this.uint(key, length);
    this.#reserve(length);
    this.length += this.#bytes.write(value, this.length, length);
  }

  /** Begins a nested message, and returns what `end` takes. */
  begin(key: number): number {
    this.#reserve(0);
    this.#varint(key);
    return ++this.length;
  }

  end(start: number): void {
    const size = this.length - start;
    if (size < 0x80) {
      this.#bytes[start - 1] = size;
      return;
    }
    // `begin` left one byte for the size.
    const extra = Math.floor((31 - Math.clz32(size)) / 7);
    this.#reserve(extra);
    this.#bytes.copyWithin(start + extra, start, this.length);
    this.length = start - 1;
    this.#varint(size);
    this.length += size;
  }

  #ascii(key: number, value: string): boolean {
    this.#reserve(value.length);
    const bytes = this.#bytes;
    let at = this.length;
    bytes[at++] = key;
    bytes[at++] = value.length;
    for (let index = 0; index < value.length; index++) {
      const code = value.charCodeAt(index);
      if (code > 0x7f) return false;
      bytes[at++] = code;
    }
    this.length = at;
    return true;
  }

  #varint(value: number): void {
    for (; value > 0x7f; value = Math.floor(value / 0x80)) this.#bytes[this.length++] = (value & 0x7f) | 0x80;
    this.#bytes[this.length++] = value;
  }

  /** Makes room for a key and a number too. */
  #reserve(size: number): void {
    const needed = this.length + size + LONGEST_HEAD;
    if (needed <= this.#bytes.length) return;
    const larger = Buffer.allocUnsafe(Math.max(needed, 2 * this.#bytes.length));
    this.#bytes.copy(larger, 0, 0, this.length);
    this.#bytes = larger;
  }
}
