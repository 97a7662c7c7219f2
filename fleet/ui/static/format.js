// Numbers, times and sentences.

const NUMBERS = new Intl.NumberFormat("en");
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
];

export const number = (count) => NUMBERS.format(count);
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (counts) => counts.reduce((total, count) => total + count, 0);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function ago(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  const unit = UNITS.find(([, length]) => seconds >= length);
  return unit ? `${Math.floor(seconds / unit[1])} ${unit[0]} ago` : "just now";
}
