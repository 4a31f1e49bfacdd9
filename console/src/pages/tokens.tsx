import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import type { VNode } from "preact";
import { useContext, useState } from "preact/hooks";
import { type CreateTokenResponse, type Token, TokenSchema } from "#api/access";
import { access, storeToken } from "../api";
import { Caller, showScope } from "../caller";
import { useLoad } from "../load";
import { Dialog, useDialog } from "../parts/dialog";
import { Await, Empty } from "../parts/feedback";
import { Check, Input } from "../parts/form";
import { Badge, Page, Table } from "../parts/page";
import { Settings } from "../parts/settings";
import { adjust, type Query } from "../route";
import { fromTexts, SCOPE, type Setting, type Texts } from "../settings";
import { labelled, readDuration, showTime } from "../units";
import { visible } from "../values";

const NAME: Setting = { path: "name", label: "Name", required: true };
const EXPIRY: Setting = { path: "expiry", label: "Expires after", placeholder: "Never", hint: "Such as 90d." };
const PATTERNS: Setting[] = [
  { path: "roles.publish", label: "Publish as", placeholder: "Nobody", hint: "Publishers, such as shop, erp*" },
  { path: "roles.consume", label: "Consume", placeholder: "Nothing", hint: "Subscribers, such as billing*" },
];
const ROLES = {
  view: "View: read all events and settings",
  admin: "Admin: do anything in the tenant",
  operator: "Operator: manage every tenant",
};

function showRoles({ roles }: Token): string {
  const { publish = [], consume = [] } = roles ?? {};
  const switches = (["operator", "admin", "view"] as const).filter((role) => roles?.[role]);
  const lists = [
    publish.length > 0 && `publish ${publish.join(", ")}`,
    consume.length > 0 && `consume ${consume.join(", ")}`,
  ];
  return [...switches, ...lists].filter(Boolean).join(" · ");
}

export function TokensPage({ query }: { query: Query }): VNode {
  const caller = useContext(Caller);
  const tenant = query.tenant ?? "";
  const loaded = useLoad((signal) => access.listTokens({ tenant }, { signal }), [tenant]);
  const tenants = useLoad(
    async (signal) => (caller.roles?.operator ? access.listTenants({}, { signal }) : undefined),
    [],
  );
  const [made, setMade] = useState<CreateTokenResponse>();
  const [dialog, openDialog] = useDialog(loaded.reload);
  const isFirst = caller.name === "";
  const revoke = ({ name }: Token): void => {
    const act = async (): Promise<string> => {
      await access.revokeToken({ name, tenant });
      setMade(undefined);
      return `Revoked ${name}.`;
    };
    openDialog((onClose) => (
      <Dialog title={`Revoke ${name}?`} verb="Revoke" destroys act={act} onClose={onClose}>
        <p>Whoever uses it is refused from now on, and their streams end. This cannot be undone.</p>
      </Dialog>
    ));
  };
  const names = tenants.data?.tenants.map(({ name }) => name) ?? [];
  const actions = (
    <button
      class="primary"
      onClick={() => openDialog((onClose) => <NewToken {...{ tenant, isFirst, onClose }} onMade={setMade} />)}
    >
      New token
    </button>
  );
  return (
    <Page title="Tokens" about="Who may publish, consume, view and manage." actions={actions}>
      {names.length > 1 && (
        <div class="row">
          <Input
            label="Tenant"
            choices={names.map((name) => [name, name])}
            value={tenant || caller.tenant}
            onChange={(tenant) => adjust({ tenant })}
          />
        </div>
      )}
      {made && (
        <div class="callout good stack">
          <strong>Copy the token {made.token?.name} now. The hub cannot show it again.</strong>
          <input
            readOnly
            class="secret"
            aria-label="The new token"
            value={made.secret}
            onFocus={(event) => event.currentTarget.select()}
          />
        </div>
      )}
      <Await loaded={loaded}>
        {({ tokens }) =>
          tokens.length === 0 ? (
            <Empty title="No tokens">
              {isFirst
                ? "The hub is open to whoever can reach it. The first token closes it."
                : "Make one for each system and person."}
            </Empty>
          ) : (
            <Table columns={["Token", "Roles", "Narrowed to", "#Created", "#Expires", "#Actions"]}>
              {tokens.map((token) => (
                <tr key={token.name}>
                  <th scope="row">
                    {token.name}{" "}
                    {token.name === caller.name && token.tenant === caller.tenant && <Badge tone="info">you</Badge>}
                  </th>
                  <td data-label="Roles">{visible(showRoles(token))}</td>
                  <td data-label="Narrowed to">{visible(showScope(token)) || "–"}</td>
                  <td class="figure" data-label="Created" title={token.creator && `By ${token.creator}`}>
                    {showTime(token.createTime)}
                  </td>
                  <td class="figure" data-label="Expires">
                    {token.expireTime ? showTime(token.expireTime) : "Never"}
                  </td>
                  <td class="actions">
                    <button class="danger" onClick={() => revoke(token)}>
                      Revoke
                    </button>
                  </td>
                </tr>
              ))}
            </Table>
          )
        }
      </Await>
      {dialog}
    </Page>
  );
}

interface NewTokenProps {
  tenant: string;
  /** The hub has no tokens yet. */
  isFirst: boolean;
  onMade: (made: CreateTokenResponse) => void;
  onClose: () => void;
}

function NewToken({ tenant, isFirst, onMade, onClose }: NewTokenProps): VNode {
  const { company, division, roles } = useContext(Caller);
  const [texts, setTexts] = useState<Texts>({ company, division, "roles.operator": isFirst ? "true" : "" });
  const offered = Object.entries(ROLES).filter(([role]) => role !== "operator" || roles?.operator);
  const act = async (): Promise<string> => {
    const switches = offered.map(([role, label]) => ({ path: `roles.${role}`, label }));
    const token = fromTexts(TokenSchema, texts, [NAME, ...PATTERNS, ...SCOPE, ...switches]);
    const life = labelled(EXPIRY.label, () => readDuration(texts.expiry ?? ""));
    const expireTime = life && timestampFromMs(Date.now() + Number(life.seconds) * 1000);
    const made = await access.createToken({ token: { ...token, tenant, expireTime } });
    // From now on the hub wants a token of this page too.
    if (isFirst) storeToken(made.secret, false);
    onMade(made);
    return `Created ${token.name}.`;
  };
  return (
    <Dialog title="New token" verb="Create" act={act} onClose={onClose}>
      {isFirst && (
        <p class="callout warning">The first token is an operator's. Once it exists, every client needs a token.</p>
      )}
      <div class="fields">
        <Settings
          settings={isFirst ? [NAME] : [NAME, EXPIRY, ...PATTERNS, ...SCOPE]}
          texts={texts}
          onChange={setTexts}
        />
      </div>
      {(isFirst ? [] : offered).map(([role, label]) => (
        <Check
          key={role}
          label={label}
          checked={Boolean(texts[`roles.${role}`])}
          onChange={(checked) => setTexts({ ...texts, [`roles.${role}`]: checked ? "true" : "" })}
        />
      ))}
    </Dialog>
  );
}
