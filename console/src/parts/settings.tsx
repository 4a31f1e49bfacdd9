// Inputs for settings.

import type { VNode } from "preact";
import type { Setting, Texts } from "../settings";
import { Input } from "./form";

interface SettingsProps {
  settings: Setting[];
  texts: Texts;
  onChange: (change: (texts: Texts) => Texts) => void;
  disabled?: boolean;
}

export function Settings({ settings, texts, onChange, disabled }: SettingsProps): VNode {
  return (
    <>
      {settings.map(({ path, ...input }) => (
        <Input
          key={path}
          disabled={disabled}
          {...input}
          value={texts[path] ?? ""}
          onChange={(text) => onChange((texts) => ({ ...texts, [path]: text }))}
        />
      ))}
    </>
  );
}

export type Pair = [name: string, value: string];

interface PairsProps {
  noun: "Argument" | "Secret";
  pairs: Pair[];
  onChange: (pairs: Pair[]) => void;
}

/** A destination's arguments or secrets. */
export function Pairs({ noun, pairs, onChange }: PairsProps): VNode {
  // Several lines, since either may be a certificate or a key.
  const value = { kind: "code", placeholder: noun === "Secret" ? "Empty keeps it as it is" : "" } as const;
  return (
    <>
      {pairs.map(([name, text], index) => (
        <div key={index} class="pair">
          <Input label={noun} value={name} onChange={(name) => onChange(pairs.with(index, [name, text]))} required />
          <Input label="Value" {...value} value={text} onChange={(text) => onChange(pairs.with(index, [name, text]))} />
          <button type="button" onClick={() => onChange(pairs.toSpliced(index, 1))}>
            Remove
          </button>
        </div>
      ))}
    </>
  );
}
