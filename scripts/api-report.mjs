// Lists all that programs may rely on: exports with their members, flags, routes and error codes.
// `node scripts/api-report.mjs` adds what is new to the committed report. It never removes a line.
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { ERROR_CODES } from "../dist/base/errors.js";
import { COMMANDS } from "../dist/cli/command-list.js";
import { createApp } from "../dist/serve/routes.js";

const root = new URL("..", import.meta.url);
const { exports, bin } = JSON.parse(readFileSync(new URL("package.json", root), "utf8"));
export const REPORT = new URL("test/compatibility/public-api.txt", root);

/** A declaration file's exports, each with its members. It relies on the layout that the compiler writes. */
function declarationsOf(file) {
  const source = readFileSync(file, "utf8").replace(/\/\*\*[\s\S]*?\*\//g, "");
  const found = new Map();
  const heading =
    /^export (?:declare )?(?:abstract )?(?:class|interface|enum|function|const|type) (\w+).*\n((?:[ }].*\n|\n)*)/gm;
  for (const [, name, body] of source.matchAll(heading)) {
    const members = [
      ...body.matchAll(
        /^ {4}(?!private |protected |#|constructor|readonly \[)(?:(?:static|readonly|get|set|abstract) )*(\w+|\[Symbol\.\w+\])[?(<: ]/gm,
      ),
    ];
    found.set(name, [...(found.get(name) ?? []), ...members.map(([, member]) => member)]);
  }
  for (const [, list, from] of source.matchAll(/^export (?:type )?(?:\*|\{([^}]*)\}) from "(.*)\.js"/gm)) {
    const theirs = declarationsOf(new URL(`${from}.d.ts`, file));
    const names =
      list?.split(",").map((item) =>
        item
          .replace(/^\s*type /, "")
          .trim()
          .split(" as "),
      ) ?? [...theirs.keys()].map((name) => [name]);
    for (const [name, alias = name] of names) if (name) found.set(alias, theirs.get(name) ?? []);
  }
  return found;
}

function exportLines() {
  return Object.entries(exports).flatMap(([path, { types }]) => {
    const declarations = types ? [...declarationsOf(new URL(types, root))] : [];
    return declarations.flatMap(([name, members]) =>
      [name, ...members.map((member) => `${name}.${member}`)].map((item) => `tensorkiln${path.slice(1)} ${item}`),
    );
  });
}

function flagLines() {
  return [...COMMANDS.keys()].flatMap((command) => {
    const help = execFileSync(process.execPath, [fileURLToPath(new URL(bin.kiln, root)), command, "--help"], {
      encoding: "utf8",
    });
    const flags = help
      .split("\n")
      .flatMap((line) => /^ +(-.*?)(?: {2}|$)/.exec(line)?.[1].match(/(?<![\w-])--?[a-zA-Z][\w-]*/g) ?? []);
    return [`kiln ${command}`, ...flags.map((flag) => `kiln ${command} ${flag}`)];
  });
}

export function publicSurface() {
  const routes = createApp(new Map(), {}, () => true).routes.filter(({ method }) => method !== "ALL");
  const codes = Object.keys(ERROR_CODES).map((code) => `error ${code}`);
  return new Set([
    ...exportLines(),
    ...flagLines(),
    ...routes.map(({ method, path }) => `route ${method} ${path}`),
    ...codes,
  ]);
}

export const recordedSurface = () => new Set(readFileSync(REPORT, "utf8").split("\n").filter(Boolean));

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  writeFileSync(REPORT, `${[...new Set([...recordedSurface(), ...publicSurface()])].sort().join("\n")}\n`);
}
