{
  const [task, outcome, search, count] =
    ["task", "outcome", "search", "count"].map((id) => document.getElementById(id));
  const entries = [...document.querySelectorAll("article")].map((element) => ({
    element,
    // The example's own text, without the labels around it.
    text: [...element.querySelectorAll("bdi, dd:not(:has(bdi))")]
      .map((part) => part.textContent.toLowerCase())
      .join("\n"),
  }));

  const filter = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const { element, text } of entries) {
      element.hidden = !(
        ["", element.dataset.task].includes(task.value) &&
        ["", element.dataset.outcome].includes(outcome.value) &&
        words.every((word) => text.includes(word))
      );
    }
    count.value = `${entries.filter(({ element }) => !element.hidden).length} shown`;
  };
  for (const control of [task, outcome, search]) {
    control.addEventListener("input", filter);
    control.addEventListener("change", filter);
  }
  filter();
}
