const FIRST_WAIT_MS = 10;
const LONGEST_WAIT_MS = 1000;
/** Node fires a longer timer at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Waits that grow, with jitter so that a restarted hub's clients do not all come back at once. */
export class Backoff {
  #last = 0;

  next(): number {
    this.#last = Math.min(Math.max(2 * this.#last, FIRST_WAIT_MS), LONGEST_WAIT_MS);
    return this.#last * (0.5 + Math.random() / 2);
  }

  reset(): void {
    this.#last = 0;
  }
}

/** A timer that takes over 24 days to mean never. */
export function after(ms: number, callback: () => void): NodeJS.Timeout | undefined {
  return ms > LONGEST_TIMER_MS ? undefined : setTimeout(callback, ms);
}

/** Lets callers wait until some state is as they need it. */
export class Watch {
  readonly #looks = new Set<() => void>();

  changed(): void {
    for (const look of this.#looks) look();
  }

  /** Resolves to whether it held in time, and rejects with the reason of the signal. */
  async until(holds: () => boolean, { signal, timeoutMs = Infinity }: Patience = {}): Promise<boolean> {
    signal?.throwIfAborted();
    if (holds()) return true;
    const held = await new Promise<boolean>((resolve) => {
      const end = (held: boolean) => {
        this.#looks.delete(look);
        signal?.removeEventListener("abort", giveUp);
        clearTimeout(timer);
        resolve(held);
      };
      const look = () => {
        if (holds()) end(true);
      };
      const giveUp = () => end(false);
      const timer = after(timeoutMs, giveUp);
      signal?.addEventListener("abort", giveUp);
      this.#looks.add(look);
    });
    if (!held) signal?.throwIfAborted();
    return held;
  }
}

interface Patience {
  signal?: AbortSignal | undefined;
  timeoutMs?: number;
}

const TURN_MS = 2;

/** A loop that awaits only promises that are already settled keeps Node from its sockets and timers. */
export class Turn {
  #began = performance.now();

  get isOver(): boolean {
    return performance.now() - this.#began > TURN_MS;
  }

  async next(): Promise<void> {
    await new Promise(setImmediate);
    this.#began = performance.now();
  }
}
