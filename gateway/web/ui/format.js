// Figures as people read them. What was not reported is a dash, never a zero.

import { h } from "./dom.js";

const orDash = (format) => (value) => (value == null ? "–" : format(value));
const digits = (value, most) => value.toLocaleString("en", { maximumSignificantDigits: most });

export const usd = orDash((value) => {
  const size = Math.abs(value);
  if (size < 1e-10) return "$0";
  if (size < 1e-7) return "~$0"; // more digits would not fit a column
  const shown = size < 1e-6 ? 1 : 2;
  const precision =
    size < 0.1
      ? { minimumSignificantDigits: shown, maximumSignificantDigits: shown }
      : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return `${value < 0 ? "−" : ""}$${size.toLocaleString("en", precision)}`;
});

/** An engine's second costs millionths of a dollar: leading zeros are faint, so that sizes compare at a glance. */
export function money(value) {
  const [, zeros, rest] = usd(value).match(/^(−?\$0\.00+)?(.*)$/);
  return h("span.money", zeros && h("span.zeros", zeros), rest);
}

export const percent = orDash((share) => {
  if (share > 0 && share < 0.01) return "<1%";
  if (share > 0.99 && share < 1) return ">99%";
  return `${Math.round(share * 100)}%`;
});

export const count = orDash((value) => value.toLocaleString("en"));
export const compact = orDash((value) => value.toLocaleString("en", { notation: "compact" }));
export const counted = (value, noun, plural = `${noun}s`) => `${count(value)} ${value === 1 ? noun : plural}`;
export const duration = orDash((seconds) =>
  seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${digits(seconds, 3)} s`,
);
export const bytes = (size) =>
  size < 2 ** 30 ? `${digits(size / 2 ** 20, 3)} MiB` : `${digits(size / 2 ** 30, 3)} GiB`;
export const words = (name) => name.replaceAll("_", " ");
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Stoker's own messages put settings in backticks. */
export const prose = (text) =>
  sentence(text)
    .split("`")
    .map((part, index) => (index % 2 ? h("code", part) : part));

export const DAY = { month: "short", day: "numeric" };
export const MINUTE = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
export const moment = (at, parts) => new Date(at * 1000).toLocaleString([], parts);
