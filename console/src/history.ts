// Turns samples of counters into what the charts draw.

import { timestampMs } from "@bufbuild/protobuf/wkt";
import type { Sample } from "#api/overview";

const STEP = 2000;
const SPAN = 600_000;
/** A rate is the mean over this long, so that a burst now and then does not read as none. */
const RATE_OVER = 6000;

export interface Point {
  time: number;
  value: number;
}

export interface Reading {
  time: number;
  published: bigint;
  acknowledged: bigint;
  depth: bigint;
}

/** Adds the present to the readings so far. */
export function extended(readings: Reading[], present: Reading): Reading[] {
  return [...readings.filter(({ time }) => time >= present.time - SPAN && time < present.time - STEP / 4), present];
}

/** The hub leaves out the samples in which nothing changed. This puts back the last of each such stretch. */
export function readingsOf(samples: Sample[]): Reading[] {
  const readings: Reading[] = [];
  for (const { time, published, acknowledged, depth } of samples) {
    const [last, millis] = [readings.at(-1), time ? timestampMs(time) : 0];
    if (last && millis - last.time > 1.5 * STEP) readings.push({ ...last, time: millis - STEP });
    readings.push({ time: millis, published, acknowledged, depth });
  }
  return readings;
}

/** A counter's value at a time, on the straight line between its readings. */
function at(readings: Reading[], counter: Exclude<keyof Reading, "time">, time: number): number {
  const index = readings.findIndex((reading) => reading.time >= time);
  const [before, after] = [readings[index - 1], readings[index]];
  if (!before || !after) return Number(after?.[counter] ?? 0);
  const share = (time - before.time) / (after.time - before.time);
  return Number(before[counter]) + share * Number(after[counter] - before[counter]);
}

function times(readings: Reading[]): number[] {
  const end = readings.at(-1)?.time ?? 0;
  const span = Math.min(end - (readings[0]?.time ?? 0), SPAN);
  return Array.from({ length: Math.floor(span / STEP) + 1 }, (_, step) => end - step * STEP).reverse();
}

export function depths(readings: Reading[]): Point[] {
  return times(readings).map((time) => ({ time, value: at(readings, "depth", time) }));
}

function rateAt(readings: Reading[], counter: "published" | "acknowledged", time: number): number | undefined {
  const from = Math.max(time - RATE_OVER, readings[0]?.time ?? time);
  if (time - from < STEP / 2) return undefined;
  // A counter falls when the hub restarts.
  return (Math.max(at(readings, counter, time) - at(readings, counter, from), 0) * 1000) / (time - from);
}

/** Events a second. */
export function rates(readings: Reading[], counter: "published" | "acknowledged"): Point[] {
  return times(readings).flatMap((time) => {
    const value = rateAt(readings, counter, time);
    return value === undefined ? [] : [{ time, value }];
  });
}

export function presentRate(readings: Reading[], counter: "published" | "acknowledged"): number | undefined {
  return rateAt(readings, counter, readings.at(-1)?.time ?? 0);
}
