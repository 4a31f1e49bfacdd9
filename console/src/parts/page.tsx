// The pieces that pages are laid out with.

import type { ComponentChildren, VNode } from "preact";
import { useEffect } from "preact/hooks";
import { visible } from "../values";

interface PageProps {
  title: string;
  /** Stands beside the title. */
  badge?: ComponentChildren;
  about?: ComponentChildren;
  actions?: ComponentChildren;
  children?: ComponentChildren;
}

export function Page({ title, badge, about, actions, children }: PageProps): VNode {
  useEffect(() => {
    document.title = `${title} · changehub`;
  }, [title]);
  return (
    <>
      <div class="heading">
        <div>
          <div class="row">
            <h1>{title}</h1>
            {badge}
          </div>
          {about && <p class="muted">{about}</p>}
        </div>
        <div class="row">{actions}</div>
      </div>
      {children}
    </>
  );
}

/** A column's title that begins with "#" is that of figures, which are set to the right. */
export function Table({ columns, children }: { columns: string[]; children: ComponentChildren }): VNode {
  return (
    <div class="card scrolls">
      <table>
        <thead>
          <tr>
            {columns.map((title, index) => (
              <th key={index} scope="col" class={title.startsWith("#") ? "figure" : undefined}>
                {title.replace(/^#/, "")}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </div>
  );
}

export type Fact = [label: string, value: string | undefined];

/** Leaves out those without a value. */
export function Facts({ facts }: { facts: Fact[] }): VNode {
  return (
    <dl class="facts">
      {facts.map(
        ([label, value], index) =>
          value && (
            <div key={index}>
              <dt>{visible(label)}</dt>
              <dd>{visible(value)}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

export type Tone = "good" | "warning" | "bad" | "info" | "plain";

export function Badge({ tone, children }: { tone: Tone; children: ComponentChildren }): VNode {
  return <span class={`badge ${tone}`}>{children}</span>;
}

interface StatProps {
  label: string;
  value: string;
  note?: string;
  children?: ComponentChildren;
}

export function Stat({ label, value, note, children }: StatProps): VNode {
  return (
    <section class="card stat" aria-label={label}>
      <span class="muted">{label}</span>
      <p>
        <strong>{value}</strong> <span class="muted">{note}</span>
      </p>
      {children}
    </section>
  );
}
