/** trtexec's grammar: every argument is `--name` or `--name=value`. */
import { homedir } from "node:os";
import { KilnError } from "../../base/errors.js";
import { Level, log } from "../../base/logger.js";
import { badArgument, integerIn } from "../options.js";
import { asModelFlag, nearest } from "../suggest.js";
import { FLAG_GROUPS, type Flag, type FlagGroup } from "./flags.js";
import { dashed } from "./help.js";

const FLAGS = new Map(
  FLAG_GROUPS.flatMap(({ flags }) => flags.flatMap((flag) => flag.names.map((name) => [dashed(name), flag] as const))),
);

/** The flags that open a numbered section, with those that a section owns. */
const SECTIONS: Readonly<Record<string, readonly string[]>> = {
  profile: ["minShapes", "optShapes", "maxShapes"],
  refPair: ["loadInputs", "loadRefOutputs"],
};

/** The flags that were given, by their main names. A switch's value is "". */
export class Arguments {
  private readonly values = new Map<string, string[]>();
  private readonly numbered = new Map<string, Map<number, Arguments>>();

  has(...names: string[]): boolean {
    return names.some((name) => this.values.has(name));
  }

  text(name: string): string | undefined {
    return this.values.get(name)?.[0];
  }

  all(name: string): string[] {
    return this.values.get(name) ?? [];
  }

  /** The flag's value through a parser that is made from its spelling. */
  parsed<T>(name: string, parser: (flag: string, text: string) => T): T | undefined {
    const text = this.text(name);
    return text === undefined ? undefined : parser(dashed(name), text);
  }

  /** The sections that `opener` began, in order of their numbers. Without any, the flags outside them are one. */
  sections(opener: keyof typeof SECTIONS): Arguments[] {
    const sections = this.numbered.get(opener);
    const loose = SECTIONS[opener].find((name) => this.has(name));
    if (!sections) return loose ? [this] : [];
    if (loose) badArgument(`${dashed(loose)} must directly follow a --${opener}=N, since there is one`);
    return Array.from(
      { length: sections.size },
      (_, index) =>
        sections.get(index) ?? badArgument(`--${opener}=${index} is missing: numbers run from 0 without gaps`),
    );
  }

  /** The flags that were given outside sections, with their groups. */
  given(): { flag: Flag; group: FlagGroup }[] {
    return FLAG_GROUPS.flatMap((group) =>
      group.flags.filter(({ names }) => this.has(names[0])).map((flag) => ({ flag, group })),
    );
  }

  private add({ names: [name], repeatable, value }: Flag, text: string): void {
    const isRepeat = this.has(name) && !repeatable && value !== undefined;
    const opener = Object.keys(SECTIONS).find((each) => SECTIONS[each].includes(name));
    if (isRepeat) badArgument(`${dashed(name)} is given twice`, opener && `Put --${opener}=N before each.`);
    this.values.set(name, [...this.all(name), text]);
  }

  private open(opener: string, text: string): Arguments {
    const [index, section] = [integerIn(dashed(opener), 0)(text), new Arguments()];
    const sections = this.numbered.get(opener) ?? new Map<number, Arguments>();
    if (sections.has(index)) badArgument(`--${opener}=${index} is given twice`);
    this.numbered.set(opener, sections.set(index, section));
    return section;
  }

  static parse(args: readonly string[]): Arguments {
    const result = new Arguments();
    let open: { owned: readonly string[]; section: Arguments } | undefined;
    for (const [i, argument] of args.entries()) {
      const [flag, text] = readArgument(argument, args[i + 1]);
      const [name] = flag.names;
      if (!open?.owned.includes(name)) open = undefined;
      (open?.section ?? result).add(flag, text);
      if (Object.hasOwn(SECTIONS, name)) open = { owned: SECTIONS[name], section: result.open(name, text) };
    }
    return result;
  }
}

function unknownOption(spelling: string): never {
  const meant = nearest(spelling, FLAGS.keys());
  const suggestion = asModelFlag(spelling) ?? meant;
  return badArgument(
    `Unknown option: ${spelling}`,
    suggestion ? `Did you mean ${suggestion}?` : "kiln exec --help lists the flags.",
  );
}

/** A shell leaves the tilde of `--onnx=~/model.onnx` as it is. */
function withHome({ value }: Flag, text: string): string {
  return value === "FILE" || value === "MODULE" ? text.replace(/^~(?=\/)/, homedir) : text;
}

function readArgument(argument: string, next: string | undefined): [Flag, string] {
  const [spelling, text] = argument.split(/=(.*)/s);
  const flag = FLAGS.get(spelling) ?? unknownOption(spelling);
  if (flag.support === "refused") throw new KilnError("UNSUPPORTED_FEATURE", `${spelling} is refused: ${flag.text}`);
  if (flag.value === undefined) {
    if (text !== undefined) log(Level.Warning, `${spelling} takes no value: as in trtexec, ${argument} turns it on.`);
    return [flag, ""];
  }
  if (text || (text === undefined && flag.value.startsWith("["))) return [flag, withHome(flag, text ?? "")];
  const value = text === undefined && next && !next.startsWith("--") ? next : flag.value;
  return badArgument(`${spelling} needs a value`, `Write ${spelling}=${value}, without spaces.`);
}
