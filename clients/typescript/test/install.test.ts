import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { cp, mkdir, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { startHub } from "./support.js";

const source = fileURLToPath(new URL("../..", import.meta.url));
const env = {
  ...process.env,
  npm_config_prefer_offline: "true",
  npm_config_audit: "false",
  GIT_AUTHOR_NAME: "test",
  GIT_AUTHOR_EMAIL: "",
  GIT_COMMITTER_NAME: "test",
  GIT_COMMITTER_EMAIL: "",
};

async function run(cwd: string, command: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)(command, args, { cwd, env, timeout: 600_000 })).stdout;
}

test("the README's example runs after each way of installing", async (t) => {
  const { address } = await startHub(t);
  const root = await mkdtemp(join(tmpdir(), "changehub-install-"));
  t.after(() => rm(root, { recursive: true }));
  const fresh = join(root, "checkout/clients/typescript");
  await cp(source, fresh, { recursive: true, filter: (path) => !/^(node_modules|dist|build)$/.test(basename(path)) });
  const readme = await readFile(join(source, "README.md"), "utf8");
  const example = /```js\n(.*?)```/s.exec(readme)?.[1] ?? assert.fail("the README has no example");

  const installAndRun = async (name: string, spec: string) => {
    const app = join(root, name);
    await mkdir(app);
    await writeFile(join(app, "package.json"), '{ "type": "module" }');
    await writeFile(join(app, "main.js"), example.replace("127.0.0.1:7440", address));
    await run(app, "npm", "install", spec);
    assert.equal(await run(app, process.execPath, "main.js"), "order 1001: 1299.50\n", name);
  };
  const repository = join(root, "checkout");
  await run(repository, "git", "init", "--initial-branch=main");
  await run(repository, "git", "add", ".");
  await run(repository, "git", "commit", "--no-gpg-sign", "-m", "Test");
  await run(repository, "git", "subtree", "split", "--prefix=clients/typescript", "--branch=typescript-client");

  await installAndRun("git", `git+file://${repository}#typescript-client`);
  await installAndRun("path", fresh);
  await installAndRun("tarball", join(root, (await run(root, "npm", "pack", "--silent", fresh)).trim()));
});
