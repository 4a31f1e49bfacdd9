// Hooks that call the hub on a component's behalf, and stop when it goes.

import { useEffect, useState } from "preact/hooks";

/** The time between two calls of a view that stays live. */
export const LIVE = 2000;

export interface Loaded<T> {
  /** The latest answer. It stays while a new one is awaited, and when a call fails. */
  data?: T;
  error?: unknown;
  reload: () => void;
}

export function sleep(millis: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, millis));
}

/** A hidden tab costs the hub nothing. */
export async function untilVisible(): Promise<void> {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Runs `work`, and anew whenever `inputs` change. The signal ends the run before. */
export function useWork(work: (signal: AbortSignal) => Promise<void>, inputs: unknown[]): void {
  useEffect(() => {
    const controller = new AbortController();
    void work(controller.signal);
    return () => controller.abort();
  }, inputs);
}

/** Loads something, and again `every` so many milliseconds if that is given. */
export function useLoad<T>(load: (signal: AbortSignal) => Promise<T>, inputs: unknown[], every?: number): Loaded<T> {
  const [state, setState] = useState<Omit<Loaded<T>, "reload">>({});
  const [turn, setTurn] = useState(0);
  useWork(
    async (signal) => {
      do {
        await load(signal).then(
          (data) => signal.aborted || setState({ data }),
          (error: unknown) => signal.aborted || setState((old) => ({ data: old.data, error })),
        );
        if (every === undefined) return;
        await sleep(every);
        await untilVisible();
      } while (!signal.aborted);
    },
    [...inputs, turn],
  );
  return { ...state, reload: () => setTurn((turn) => turn + 1) };
}

export interface Paged<T> {
  items: T[];
  /** Where the next call goes on; empty before the first and after the last. */
  token: string;
  busy: boolean;
  error?: unknown;
}

export interface Pages<T> extends Paged<T> {
  more: () => void;
  stop: () => void;
  reload: () => void;
}

/** Gathers `size` items at a time. A search may take many calls for that, and shows what it has so far. */
export function usePages<T>(
  load: (token: string, size: number, signal: AbortSignal) => Promise<[T[], string]>,
  inputs: unknown[],
  size = 50,
): Pages<T> {
  const start = { items: [], token: "", busy: true };
  const [turn, setTurn] = useState(0);
  const key = JSON.stringify([inputs, turn]);
  const [held, hold] = useState<Paged<T> & { key: string }>({ ...start, key });
  const state: Paged<T> = held.key === key ? held : start;
  useWork(
    async (signal) => {
      let { items, token, busy } = state;
      const wanted = items.length + size;
      try {
        while (busy) {
          const [found, next] = await load(token, wanted - items.length, signal);
          signal.throwIfAborted();
          [items, token] = [[...items, ...found], next];
          busy = token !== "" && items.length < wanted;
          hold({ items, token, busy, key });
        }
      } catch (error) {
        if (!signal.aborted) hold({ items, token, busy: false, error, key });
      }
    },
    [key, state.busy],
  );
  return {
    ...state,
    more: () => hold({ ...state, busy: true, error: undefined, key }),
    stop: () => hold({ ...state, busy: false, key }),
    reload: () => setTurn(turn + 1),
  };
}

export interface Action {
  busy: boolean;
  error?: unknown;
  run: (work: () => Promise<void>) => void;
}

/** Something that the user sets off. */
export function useAction(): Action {
  const [state, setState] = useState<Omit<Action, "run">>({ busy: false });
  const run = (work: () => Promise<void>): void => {
    if (state.busy) return;
    setState({ busy: true });
    work().then(
      () => setState({ busy: false }),
      (error: unknown) => setState({ busy: false, error }),
    );
  };
  return { ...state, run };
}
