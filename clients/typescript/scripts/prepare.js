// Builds dist/. npm runs this for `npm pack` and `npm install PATH`, neither of which installs this folder's dependencies.
import { execFileSync } from "node:child_process";
import { existsSync, rmSync } from "node:fs";
import process from "node:process";

const compiler = "node_modules/typescript/bin/tsc";
// Stdout belongs to npm, which prints the tarball's name there.
const stdio = ["ignore", 2, 2];

if (!existsSync(compiler)) {
  // The flags undo what the calling npm may have put in the environment.
  const here = ["--prefix=.", "--global=false", "--dry-run=false", "--include=dev"];
  const quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
  execFileSync("npm", ["ci", ...here, ...quiet], { stdio, shell: process.platform === "win32" });
}
rmSync("dist", { recursive: true, force: true });
execFileSync(process.execPath, [compiler, "--project", "tsconfig.build.json"], { stdio });
