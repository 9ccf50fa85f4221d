// Light or dark: as the system says, until the user chooses.

const KEY = "tokengap.theme";
const root = document.documentElement;

function remembered(value) {
  try {
    if (value) localStorage.setItem(KEY, value);
    return localStorage.getItem(KEY);
  } catch {
    return value; // storage is blocked
  }
}

root.dataset.theme = remembered() ?? "";
document.getElementById("theme").addEventListener("click", () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = remembered(dark ? "light" : "dark");
});
