const JSON_NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$/;
/** Keeps a short text such as `1e999999999` from filling the memory with zeros. */
const LARGEST_SCALE = 200_000;

/** An exact decimal number, which keeps its digits: `1.50` stays `1.50`. */
export class Decimal {
  /** Written as a JSON number. */
  readonly text: string;

  /** Takes a whole number, or a number as JSON writes it, such as `"-1299.50"`. */
  constructor(value: string | bigint) {
    const text: unknown = typeof value === "bigint" ? value.toString() : value;
    if (typeof text !== "string") {
      throw new TypeError('a Decimal is made from text, such as "1299.50", since a number may have lost digits');
    }
    if (!JSON_NUMBER.test(text)) {
      throw new TypeError(`${JSON.stringify(text)} is not a decimal; write it as JSON does, such as -1299.50`);
    }
    this.text = text;
  }

  plus(other: Decimal | bigint): Decimal {
    const [a, b, scale] = aligned(this, other);
    return fromUnits(a + b, scale);
  }

  minus(other: Decimal | bigint): Decimal {
    const [a, b, scale] = aligned(this, other);
    return fromUnits(a - b, scale);
  }

  times(other: Decimal | bigint): Decimal {
    const [a, b] = [toUnits(this), toUnits(other)];
    return fromUnits(a.units * b.units, a.scale + b.scale);
  }

  /** Below, at or above zero as this is less than, equal to or greater than the other. */
  compare(other: Decimal | bigint): number {
    const [a, b] = aligned(this, other);
    return a < b ? -1 : a > b ? 1 : 0;
  }

  /** Compares by value: `1.50` equals `1.5`. */
  equals(other: Decimal | bigint): boolean {
    return canonical(this.text) === canonical(other.toString());
  }

  /** The nearest double, which may lose digits. */
  toNumber(): number {
    return Number(this.text);
  }

  toString(): string {
    return this.text;
  }

  toJSON(): string {
    return this.text;
  }

  /** Throws, since `+` would join two decimals as text and `<` would compare them as text. */
  valueOf(): never {
    throw new TypeError("operators do not work on a Decimal; use plus, minus, times, compare, toString or toNumber");
  }
}

/** The one spelling that equal numbers share. */
export function canonical(number: string): string {
  const { signed, fraction, exponent } = split(number);
  const first = signed.search(/[1-9]/);
  if (first < 0) return "0";
  let end = signed.length;
  while (signed[end - 1] === "0") end--;
  const power = BigInt(exponent) + BigInt(signed.length - end - fraction);
  return `${signed.startsWith("-") ? "-" : ""}${signed.slice(first, end)}e${power}`;
}

function split(number: string): { signed: string; fraction: number; exponent: string } {
  const [mantissa = "", exponent = "0"] = number.split(/e/i);
  const [whole = "", fraction = ""] = mantissa.split(".");
  return { signed: whole + fraction, fraction: fraction.length, exponent };
}

function toUnits(value: Decimal | bigint): { units: bigint; scale: number } {
  if (typeof value === "bigint") return { units: value, scale: 0 };
  if (!(value instanceof Decimal)) throw new TypeError("exact arithmetic takes a Decimal or a bigint");
  const { signed, fraction, exponent } = split(value.text);
  const scale = fraction - Number(exponent);
  if (Math.abs(scale) > LARGEST_SCALE) {
    throw new RangeError(`arithmetic takes decimals whose last digit is within ${LARGEST_SCALE} places of the point`);
  }
  return { units: BigInt(signed), scale };
}

function aligned(left: Decimal, right: Decimal | bigint): [bigint, bigint, number] {
  const [a, b] = [toUnits(left), toUnits(right)];
  const scale = Math.max(a.scale, b.scale);
  return [a.units * 10n ** BigInt(scale - a.scale), b.units * 10n ** BigInt(scale - b.scale), scale];
}

function fromUnits(units: bigint, scale: number): Decimal {
  if (scale <= 0) return new Decimal(units * 10n ** BigInt(-scale));
  const digits = (units < 0n ? -units : units).toString().padStart(scale + 1, "0");
  return new Decimal(`${units < 0n ? "-" : ""}${digits.slice(0, -scale)}.${digits.slice(-scale)}`);
}
