import type { VNode } from "preact";
import { access } from "../api";
import { usePages } from "../load";
import { Empty, More } from "../parts/feedback";
import { Badge, Page, Table } from "../parts/page";
import { showTime } from "../units";
import { visible } from "../values";

export function AuditPage(): VNode {
  const pages = usePages(async (pageToken, pageSize, signal) => {
    const page = await access.listAuditRecords({ pageSize, pageToken }, { signal });
    return [page.records, page.nextPageToken];
  }, []);
  const empty = <Empty title="Nothing has been changed">Each admin action shows here, whichever client made it.</Empty>;
  return (
    <Page
      title="Audit"
      about="Who changed what, newest first."
      actions={<button onClick={pages.reload}>Refresh</button>}
    >
      {pages.items.length > 0 && (
        <Table columns={["Action", "Outcome", "Caller", "#Time"]}>
          {pages.items.map(({ time, caller, address, action, subject, detail, outcome, result }, index) => (
            <tr key={index}>
              <th scope="row" class="main">
                {action} {visible(subject)}
                <p class="problem">{visible([detail, result].filter(Boolean).join(" → "))}</p>
              </th>
              <td>
                <Badge tone={outcome === "done" ? "plain" : "bad"}>{outcome}</Badge>
              </td>
              <td class="unbroken" data-label="Caller">
                {visible(caller)} <span class="muted">{address}</span>
              </td>
              <td class="figure" data-label="Time">
                {showTime(time)}
              </td>
            </tr>
          ))}
        </Table>
      )}
      <More pages={pages} empty={empty} />
    </Page>
  );
}
