// All that picks a view is in the address, after the "#", so that any view can be shared as a link.

import { useEffect, useState } from "preact/hooks";

export type Query = Record<string, string | undefined>;

export interface Route {
  path: string[];
  query: Query;
}

export function link(path: string[], query: Query = {}): string {
  const set = Object.entries(query).filter((pair): pair is [string, string] => Boolean(pair[1]));
  const search = new URLSearchParams(set).toString();
  return `#/${path.map(encodeURIComponent).join("/")}${search && "?"}${search}`;
}

export function go(path: string[], query: Query = {}): void {
  location.hash = link(path, query);
}

/** Changes the query without a step in the history, as a filter does while it is typed. */
export function adjust(changes: Query): void {
  const { path, query } = current();
  location.replace(link(path, { ...query, ...changes }));
}

function current(): Route {
  const [, path = "", search = ""] = /^#?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  // No part of a path needs decoding: a subscriber's name has only plain characters.
  return { path: path.split("/").filter(Boolean), query: Object.fromEntries(new URLSearchParams(search)) };
}

export function useRoute(): Route {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    const update = (): void => setRoute(current());
    addEventListener("hashchange", update);
    update();
    return () => removeEventListener("hashchange", update);
  }, []);
  return route;
}
