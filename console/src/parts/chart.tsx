import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Point } from "../history";
import { showCompact, showRate, showTime } from "../units";

const WIDTH = 300;
const HEIGHT = 100;
const MINUTE = 60_000;

/** The next of 1, 2, 4, 6, 8, 10, 20... */
function ceiling(value: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10) * power;
}

export function Chart({ points, tone }: { points: Point[]; tone: "info" | "good" | "warning" }): VNode {
  const [pointer, setPointer] = useState<number>();
  const [start, end] = [points[0]?.time ?? 0, points.at(-1)?.time ?? 0];
  const minutes = Math.min(Math.max(Math.ceil((end - start) / MINUTE), 1), 10);
  const peak = Math.max(0, ...points.map(({ value }) => value));
  const top = ceiling(peak);
  const x = ({ time }: Point): number => WIDTH * (1 - (end - time) / (minutes * MINUTE));
  const line = points.map((point) => `${x(point).toFixed(1)},${(HEIGHT * (1 - point.value / top)).toFixed(1)}`);
  const pointed = pointer === undefined ? undefined : points.find((point) => x(point) >= pointer);
  const follow = ({ currentTarget, clientX }: { currentTarget: Element; clientX: number }): void => {
    const { left, width } = currentTarget.getBoundingClientRect();
    setPointer((WIDTH * (clientX - left)) / width);
  };
  return (
    <figure class={`chart ${tone}`}>
      <span class="top">{showCompact(top)}</span>
      <svg
        viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
        preserveAspectRatio="none"
        role="img"
        aria-label={`The last ${minutes} min, with a peak of ${showRate(peak)}`}
        onPointerMove={follow}
        onPointerLeave={() => setPointer(undefined)}
      >
        <path class="grid" d={`M0,0H${WIDTH}M0,${HEIGHT / 2}H${WIDTH}M0,${HEIGHT}H${WIDTH}`} />
        {points[0] && <polygon points={`${x(points[0])},${HEIGHT} ${line.join(" ")} ${WIDTH},${HEIGHT}`} />}
        <polyline points={line.join(" ")} />
        {pointed && <path class="pointer" d={`M${x(pointed)},0V${HEIGHT}`} />}
      </svg>
      <figcaption>
        <span>{minutes} min ago</span>
        <span>
          {pointed ? `${showTime(timestampFromMs(pointed.time)).slice(11)} · ${showRate(pointed.value)}` : "now"}
        </span>
      </figcaption>
    </figure>
  );
}
