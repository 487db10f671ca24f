// A tree model has lists of a million numbers on one line. They are shown cut short, as weights are.

const LONG_LIST = /(?<=[[{<])[^[\]{}<>\n]{2000,}/g;
const PLACEHOLDER = / ?__\d+_more_elided_(\d+)__/g;
const SHOWN_ITEMS = 8;
const FEWEST_ELIDED = 250;

export class LongLists {
  #texts = [];
  #numbers = new Map();

  shorten(text) {
    return text.replace(LONG_LIST, (list) => {
      const items = list.split(",");
      if (items.length < SHOWN_ITEMS + FEWEST_ELIDED) return list;
      const rest = items.slice(SHOWN_ITEMS).join(",");
      if (!this.#numbers.has(rest)) this.#numbers.set(rest, this.#texts.push(rest) - 1);
      const placeholder = `__${items.length - SHOWN_ITEMS}_more_elided_${
        this.#numbers.get(rest)
      }__`;
      return `${items.slice(0, SHOWN_ITEMS).join(",")}, ${placeholder}`;
    });
  }

  restore(text) {
    return text.replace(PLACEHOLDER, (placeholder, number) => this.#texts[number] ?? placeholder);
  }
}
