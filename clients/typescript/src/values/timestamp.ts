const YEAR_1 = -62_135_596_800;
const YEAR_10000 = 253_402_300_800;
const RFC_3339 = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d)$/;

/** An instant in the years 1 to 9999, to the nanosecond. */
export class Timestamp {
  /** Since 1970. */
  readonly seconds: number;
  /** From 0 to 999,999,999, also before 1970. */
  readonly nanos: number;

  constructor(seconds: number, nanos = 0) {
    if (!Number.isInteger(seconds) || seconds < YEAR_1 || seconds >= YEAR_10000) {
      throw new RangeError(`a timestamp takes whole seconds since 1970 within the years 1 to 9999, not ${seconds}`);
    }
    if (!Number.isInteger(nanos) || nanos < 0 || nanos > 999_999_999) {
      throw new RangeError(`a timestamp takes whole nanos from 0 to 999999999, not ${nanos}`);
    }
    // Adding zero turns -0 into 0.
    this.seconds = seconds + 0;
    this.nanos = nanos + 0;
  }

  /** Takes a date, or RFC 3339 text such as `2026-03-01T12:00:00.123456789Z`. */
  static from(time: Date | string): Timestamp {
    if (typeof time !== "string") {
      const millis = time.getTime();
      if (Number.isNaN(millis)) throw new RangeError("the Date is invalid");
      const seconds = Math.floor(millis / 1000);
      return new Timestamp(seconds, (millis - seconds * 1000) * 1e6);
    }
    const [, day = "", clock = "", fraction = "", zone = ""] = RFC_3339.exec(time.toUpperCase()) ?? [];
    const millis = Date.parse(`${day}T${clock}${zone}`);
    // Date reads 30 February as a day in March.
    if (Number.isNaN(millis) || !new Date(`${day}T${clock}Z`).toISOString().startsWith(day)) {
      throw new RangeError(`${JSON.stringify(time)} is not a time with a zone, such as 2026-03-01T12:00:00.5Z`);
    }
    return new Timestamp(millis / 1000, Number(fraction.padEnd(9, "0")));
  }

  /** Below, at or above zero as this is before, at or after the other. */
  compare(other: Timestamp): number {
    return Math.sign(this.seconds - other.seconds || this.nanos - other.nanos);
  }

  /** Drops what is finer than a millisecond. */
  toDate(): Date {
    return new Date(this.seconds * 1000 + Math.floor(this.nanos / 1e6));
  }

  /** RFC 3339 in UTC, with 0, 3, 6 or 9 decimals. */
  toString(): string {
    const fraction = `.${String(this.nanos).padStart(9, "0")}`.replace(/(?:000)+$/, "");
    return `${new Date(this.seconds * 1000).toISOString().slice(0, 19)}${this.nanos ? fraction : ""}Z`;
  }

  toJSON(): string {
    return this.toString();
  }

  /** Throws, since `<` would compare two timestamps as text. */
  valueOf(): never {
    throw new TypeError("operators do not work on a Timestamp; use compare, toString or toDate");
  }
}
