import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { type EventSpec, EventSpecSchema } from "#api/admin";
import { admin } from "../api";
import { useIsAdmin, useIsNarrowed } from "../caller";
import { useLoad } from "../load";
import { Dialog, useDialog } from "../parts/dialog";
import { Await, Empty } from "../parts/feedback";
import { FilterBox } from "../parts/form";
import { Facts, Page, Table } from "../parts/page";
import { Settings } from "../parts/settings";
import type { Query } from "../route";
import { factsOf, fromTexts, type Setting, SPEC, textsOf } from "../settings";
import { visible } from "../values";

const MOST_SHOWN = 200;
const PATTERN: Setting[] = [
  { path: "publisher", label: "Publisher", placeholder: "* for any" },
  { path: "name", label: "Event name", placeholder: "* for any" },
];

function selector({ publisher, name }: EventSpec): string {
  return visible(`${publisher || "*"}:${name || "*"}`);
}

export function SpecsPage({ query }: { query: Query }): VNode {
  const isNarrowed = useIsNarrowed();
  const isAdmin = useIsAdmin() && !isNarrowed;
  const loaded = useLoad((signal) => admin.listEventSpecs({}, { signal }), []);
  const [dialog, openDialog] = useDialog(loaded.reload);
  const edit = (spec?: EventSpec): void =>
    openDialog((onClose) => <SpecEditor old={spec} all={loaded.data?.specs ?? []} onClose={onClose} />);
  const remove = (spec: EventSpec): void => {
    const act = async (): Promise<string> => {
      await admin.deleteEventSpec({ publisher: spec.publisher, name: spec.name });
      return `Deleted the spec ${selector(spec)}.`;
    };
    openDialog((onClose) => (
      <Dialog title={`Delete the spec ${selector(spec)}?`} verb="Delete" destroys act={act} onClose={onClose}>
        <p>Events that are published from now on go without its defaults.</p>
        {spec.companyField && <p class="callout warning">They will no longer get their company from it.</p>}
      </Dialog>
    ));
  };
  const actions = (
    <>
      <FilterBox label="Filter by name" value={query.q} />
      {isAdmin && (
        <button class="primary" onClick={() => edit()}>
          New spec
        </button>
      )}
    </>
  );
  return (
    <Page title="Specs" about="Defaults for a kind of event. The most literal spec wins." actions={actions}>
      <Await loaded={loaded}>
        {({ specs }) => {
          const picked = specs.filter((spec) =>
            selector(spec)
              .toLowerCase()
              .includes(query.q?.toLowerCase() ?? ""),
          );
          if (picked.length === 0) {
            return (
              <Empty title={specs.length === 0 ? "No specs" : "No spec has that in its name"}>
                Add one to give events a key, a company, a priority or a time to live that their publisher leaves out.
              </Empty>
            );
          }
          return (
            <>
              <Table columns={["Events", "Defaults", ...(isAdmin ? ["#Actions"] : [])]}>
                {picked.slice(0, MOST_SHOWN).map((spec) => (
                  <tr key={selector(spec)}>
                    <th scope="row">{selector(spec)}</th>
                    <td class="main">
                      <Facts facts={factsOf(textsOf(EventSpecSchema, spec, SPEC), SPEC)} />
                    </td>
                    {isAdmin && (
                      <td class="actions">
                        <button onClick={() => edit(spec)}>Edit</button>
                        <button class="danger" onClick={() => remove(spec)}>
                          Delete
                        </button>
                      </td>
                    )}
                  </tr>
                ))}
              </Table>
              {picked.length > MOST_SHOWN && <p class="muted">There are more. Filter to find them.</p>}
            </>
          );
        }}
      </Await>
      {dialog}
    </Page>
  );
}

function SpecEditor({ old, all, onClose }: { old?: EventSpec; all: EventSpec[]; onClose: () => void }): VNode {
  const settings = [...PATTERN, ...SPEC];
  const [texts, setTexts] = useState(old ? textsOf(EventSpecSchema, old, settings) : {});
  const act = async (): Promise<string> => {
    const spec = fromTexts(EventSpecSchema, texts, settings);
    if (!old && all.some((other) => selector(other).toLowerCase() === selector(spec).toLowerCase())) {
      throw new Error(`there is a spec for ${selector(spec)} already; edit that one`);
    }
    await admin.putEventSpec({ spec });
    return `Saved the spec ${selector(spec)}.`;
  };
  return (
    <Dialog title={old ? "Edit the spec" : "New spec"} verb="Save" act={act} onClose={onClose}>
      <div class="fields">
        <Settings settings={PATTERN} texts={texts} onChange={setTexts} disabled={old !== undefined} />
        <Settings settings={SPEC} texts={texts} onChange={setTexts} />
      </div>
    </Dialog>
  );
}
