// A browser breaks a line after any hyphen, which parts a flag or a number from its sign.
for (const code of document.querySelectorAll(".md-typeset :not(pre) > code")) {
  const text = code.textContent;
  if (text.length <= 24 && /(^|\s)-[-\w]/.test(text)) code.style.whiteSpace = "nowrap";
}
