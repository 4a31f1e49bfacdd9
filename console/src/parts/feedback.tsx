// How the console says that something is missing, has failed or is done.

import type { ComponentChildren, VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { explain } from "../api";
import type { Loaded, Pages } from "../load";
import { visible } from "../values";

export function Failure({ error }: { error: unknown }): VNode | null {
  return error === undefined ? null : (
    <p class="callout bad" role="alert">
      {visible(explain(error))}
    </p>
  );
}

export function Empty({ title, children }: { title: string; children: ComponentChildren }): VNode {
  return (
    <div class="card empty">
      <strong>{title}</strong>
      <div>{children}</div>
    </div>
  );
}

/** Shows what was loaded. When a later call fails it stays, faded, under the error. */
export function Await<T>({ loaded, children }: { loaded: Loaded<T>; children: (data: T) => ComponentChildren }): VNode {
  const { data, error } = loaded;
  return (
    <>
      <Failure error={error} />
      {data !== undefined && <div class={error === undefined ? "stack" : "stack stale"}>{children(data)}</div>}
      {data === undefined && error === undefined && <p class="muted loading">Loading…</p>}
    </>
  );
}

interface MoreProps {
  pages: Pages<unknown>;
  /** Shown when there is nothing at all. */
  empty: ComponentChildren;
  progress?: string;
}

/** What follows a list that comes in pages. */
export function More({ pages, empty, progress }: MoreProps): ComponentChildren {
  const { items, token, busy, error } = pages;
  if (!busy && token === "" && error === undefined) return items.length === 0 && empty;
  return (
    <>
      <Failure error={error} />
      <div class={busy ? "row loading" : "row"}>
        <button onClick={busy ? pages.stop : pages.more} disabled={busy && token === ""}>
          {busy ? "Stop" : error === undefined ? "Show more" : "Try again"}
        </button>
        <span class="muted">{token === "" ? busy && "Loading…" : progress}</span>
      </div>
    </>
  );
}

const TOAST_FOR = 6000;
let show: (text: string) => void = () => undefined;

/** Confirms that something was done. */
export function toast(text: string): void {
  show(text);
}

export function Toasts(): VNode {
  const [shown, setShown] = useState<{ text: string }>();
  show = (text) => setShown({ text });
  useEffect(() => {
    const timer = setTimeout(() => setShown(undefined), TOAST_FOR);
    return () => clearTimeout(timer);
  }, [shown]);
  return (
    <div class="toasts" role="status">
      {shown && <p>{visible(shown.text)}</p>}
    </div>
  );
}
