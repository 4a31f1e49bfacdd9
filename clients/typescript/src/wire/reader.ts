/** Reads protobuf fields from a stretch of a buffer. */
export class Reader {
  // Only declared, since a field that starts as `undefined` loses its fast layout.
  declare readonly buffer: Buffer;
  declare at: number;
  declare readonly end: number;

  constructor(buffer: Buffer, at = 0, end = buffer.length) {
    this.buffer = buffer;
    this.at = at;
    this.end = end;
  }

  copy(): Reader {
    return new Reader(this.buffer, this.at, this.end);
  }

  /** A varint's low 32 bits. */
  uint32(): number {
    // Short enough for V8 to inline everywhere.
    const first = this.byte();
    return first < 0x80 ? first : this.longUint32(first);
  }

  private longUint32(first: number): number {
    let value = first & 0x7f;
    for (let shift = 7; ; shift += 7) {
      const byte = this.byte();
      if (shift < 32) value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value >>> 0;
    }
  }

  /** A number where that is sure to be exact, since bigint arithmetic is slow. */
  varint(): number | bigint {
    let value = 0;
    for (let scale = 1; scale < 2 ** 49; scale *= 0x80) {
      const byte = this.byte();
      value += (byte & 0x7f) * scale;
      if (byte < 0x80) return value;
    }
    let large = BigInt(value);
    for (let shift = 49n; ; shift += 7n) {
      const byte = this.byte();
      large |= BigInt(byte & 0x7f) << shift;
      if (byte < 0x80) return BigInt.asUintN(64, large);
    }
  }

  uint64(): bigint {
    return BigInt(this.varint());
  }

  fixed64(): bigint {
    return this.buffer.readBigUInt64LE(this.pass(8));
  }

  double(): number {
    return this.buffer.readDoubleLE(this.pass(8));
  }

  /** Reads a size, and returns where the content that follows it ends. */
  contentEnd(): number {
    const end = this.uint32() + this.at;
    if (end > this.end) throw malformed();
    return end;
  }

  /** Passes over a sized field, and returns a reader of its content. */
  nested(): Reader {
    return new Reader(this.buffer, this.pass(this.uint32()), this.at);
  }

  text(): string {
    return this.buffer.toString("utf8", this.pass(this.uint32()), this.at);
  }

  /** A copy, so that it does not keep a whole response in memory. */
  bytes(): Uint8Array {
    return new Uint8Array(this.buffer.subarray(this.pass(this.uint32()), this.at));
  }

  /** Passes over the field whose key was just read. */
  skip(key: number): void {
    const type = key & 7;
    if (type === 0) this.uint32();
    else if (type === 1) this.pass(8);
    else if (type === 2) this.pass(this.uint32());
    else if (type === 5) this.pass(4);
    else if (type === 3) for (let inner = this.uint32(); inner !== key + 1; inner = this.uint32()) this.skip(inner);
    else throw malformed();
  }

  // With `#`, each new reader and each call would pay for a check of the class.
  private byte(): number {
    if (this.at >= this.end) throw malformed();
    return this.buffer[this.at++] as number;
  }

  private pass(size: number): number {
    if (this.at + size > this.end) throw malformed();
    return (this.at += size) - size;
  }
}

function malformed(): Error {
  return new Error("the hub sent a message that is not valid protobuf");
}
