// Runs the polkit rule against a stand-in for polkit: node tests/polkit/rule_test.js
const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const rules = [];
const polkit = { Result: { YES: "yes", NOT_HANDLED: null }, addRule: (rule) => rules.push(rule) };
vm.runInNewContext(fs.readFileSync(path.join(__dirname, "../../deploy/polkit/50-sentinel.rules"), "utf8"), { polkit });
assert.equal(rules.length, 1);

const allowed = { user: "sentinel", id: "org.freedesktop.systemd1.manage-units", unit: "example.service", verb: "start" };
function answer(difference) {
  const call = { ...allowed, ...difference };
  return rules[0]({ id: call.id, lookup: (key) => call[key] }, { user: call.user });
}

for (const verb of ["start", "restart"]) {
  assert.equal(answer({ verb }), polkit.Result.YES, verb);
}
for (const difference of [
  { user: "www-data" },
  { unit: "ssh.service" },
  { unit: "example" },
  { unit: "example.service.service" },
  { unit: undefined },
  { verb: "stop" },
  { verb: "kill" },
  { verb: "set-property" },
  { verb: undefined },
  { id: "org.freedesktop.systemd1.manage-unit-files" },
]) {
  assert.equal(answer(difference), polkit.Result.NOT_HANDLED, Object.entries(difference).join());
}
console.log("the polkit rule allows only what it lists");
