/** Whether `name` is `pattern`, in which the first `*` stands for any text. */
export function fitsWildcard(pattern: string, name: string): boolean {
  const [start, end] = pattern.split(/\*(.*)/s);
  if (end === undefined) return name === pattern;
  return name.length >= start.length + end.length && name.startsWith(start) && name.endsWith(end);
}
