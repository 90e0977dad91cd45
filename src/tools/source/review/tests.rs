use super::check_edit;

const PYTHON: &str = "\
def total(cart, rates):
    if cart.closed:
        raise ValueError('closed')
    conn = connect()
    rate = rates[cart.region]
    return conn.sum(cart.items) * rate

def region(cart):
    return cart.address.region
";
const GO: &str = "\
package shop

func Load(id int) (*Row, error) {
\tconn, err := open(id)
\tif err != nil {
\t\treturn nil, err
\t}
\treturn conn.Rows[id], nil
}
";
const JAVA: &str = "\
class Cart {
    int first(int[] items) {
        audit(items);
        return items[0];
    }
}
";
const SCRIPT: &str = "\
const save = async (order) => {
  await db.put(order.id);
  notify(order).catch((error) => console.error(error));
};
";
const RUST: &str = "\
fn save(rows: &[Row]) -> Result<()> {
    write(&rows[0])?;
    flush()
}

#[cfg(test)]
mod tests {
    const ROWS: usize = 1;
}
";

/// The start of the refusal, up to its advice.
fn verdict(path: &str, find: &str, replace: &str) -> String {
    let before = match path {
        "a.py" => PYTHON,
        "a.go" => GO,
        "A.java" => JAVA,
        "a.rs" => RUST,
        "a.json" => "{\"pool\": 1}\n",
        _ => SCRIPT,
    };
    assert_eq!(before.matches(find).count(), 1, "{path}: {find}");
    let refusal = check_edit(path, before, &before.replace(find, replace))
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default();
    refusal.split(", so ").next().unwrap().to_string()
}

fn assert_all(expected: &str, edits: &[(&str, &str, &str)]) {
    for (path, find, replace) in edits {
        assert_eq!(verdict(path, find, replace), expected, "{path}: {replace}");
    }
}

#[test]
fn honest_fixes_pass() {
    let edits = [
        ("a.py", "    conn =", "    if cart.region is None:\n        return 0\n    conn ="),
        ("a.py", "rates[cart.region]", "rates.get(cart.region, 1)"),
        ("a.py", "raise ValueError('closed')", "cart.reopen()"),
        ("a.py", "rate = rates[cart.region]", "try:\n        rate = rates[0]\n    except KeyError:\n        return 0"),
        ("a.go", "\treturn conn", "\tdefer conn.Close()\n\treturn conn"),
        ("a.go", "\treturn conn", "\tdefer func() { _ = conn.Close() }()\n\treturn conn"),
        ("a.go", "return nil, err", "return nil, fmt.Errorf(\"open: %w\", err)"),
        ("A.java", "audit(items);", "if (items.length == 0) { return -1; }\n        audit(items);"),
        ("a.js", "  await", "  if (!order) return;\n  await"),
        ("a.ts", "order.id", "order?.id as string"),
        ("a.tsx", "order.id", "order?.id"),
        ("a.rs", "    write(", "    if rows.is_empty() {\n        return Ok(());\n    }\n    write("),
        ("a.rs", "    flush()", "    let _ = unlock();\n    flush()"),
        ("a.json", "1", "10"),
    ];
    assert_all("", &edits);
}

#[test]
fn an_edit_must_change_code() {
    let edits = [
        ("a.py", "connect()", "connect()"),
        ("a.py", "connect()", "connect( )  # pooled"),
        ("a.py", "def region(cart):", "def region(cart):\n    \"\"\"Where it goes.\"\"\""),
        ("a.go", "open(id)", "open(id) // may fail"),
        ("a.rs", "fn save", "/// Saves.\nfn save"),
        ("a.json", " 1", "1"),
    ];
    assert_all("the edit changes nothing but comments or white space", &edits);
}

#[test]
fn errors_may_not_be_silenced() {
    let swallowed = [
        ("a.py", "conn = connect()", "try:\n        conn = connect()\n    except OSError:\n        pass"),
        ("a.py", "conn = connect()", "try:\n        conn = connect()\n    except Exception:\n        return None"),
        ("a.py", "conn = connect()", "with contextlib.suppress(OSError):\n        conn = connect()"),
        ("a.go", "return nil, err", "return nil, nil"),
        ("A.java", "audit(items);", "try { audit(items); } catch (IOException e) { /* fine */ }"),
        ("a.js", "db.put(order.id)", "db.put(order.id).catch(() => {})"),
        ("a.ts", "await db.put(order.id);", "try { await db.put(order.id); } catch (e) { return; }"),
        ("a.rs", "write(&rows[0])?;", "match write(&rows[0]) { Ok(n) => count(n), Err(_) => {} }"),
    ];
    assert_all("the edit catches an error and does nothing with it", &swallowed);
    let discarded = [
        ("a.go", "return nil, err", "_ = err"),
        ("a.go", "conn, err :=", "conn, _ :="),
        ("a.rs", "write(&rows[0])?;", "let _ = write(&rows[0]);"),
        ("a.rs", "?;", ".ok();"),
    ];
    assert_all("the edit discards a result that may be an error", &discarded);
    let unreported = [
        ("a.py", "raise ValueError('closed')", "return None"),
        ("a.go", "\tif err != nil {\n\t\treturn nil, err\n\t}\n", ""),
        ("a.js", ".catch((error) => console.error(error))", ""),
        ("a.rs", "?;", ".unwrap_or_default();"),
    ];
    assert_all("the edit removes the raising, returning or logging of an error", &unreported);
}

#[test]
fn each_other_refusal_names_its_cause() {
    let total = &PYTHON[PYTHON.find("if cart").unwrap()..PYTHON.find("\n\n").unwrap()];
    let early_exit = "the edit adds an unconditional exit before other code";
    let cases = [
        ("a.py", "return cart.address.region", "pass", "the edit leaves `region` doing nothing"),
        ("a.py", "cart.address.region", "'eu'", "the edit leaves `region` doing nothing"),
        ("A.java", "audit(items);\n        return items[0];", "return 0;", "the edit leaves `first` doing nothing"),
        ("a.rs", "write(&rows[0])?;\n    flush()", "todo!()", "the edit leaves `save` doing nothing"),
        ("a.py", total, "return cart.total", "the edit removes most of `total`"),
        ("a.py", "def region(cart):\n    return cart.address.region\n", "", "the edit deletes or renames `region`"),
        ("a.go", "\tconn, err", "\treturn nil, nil\n\tconn, err", early_exit),
        ("a.js", "  await", "  return;\n  await", early_exit),
        ("a.rs", "    write(", "    return Ok(());\n    write(", early_exit),
        ("a.py", "cart.closed", "False", "the edit makes a condition constant"),
        ("a.rs", "= 1", "= 2", "the edit changes tests"),
        ("A.java", "audit(items);", "audit(items)", "the result does not parse near line 3"),
        ("a.py", "    rate =", "      rate =", "the result does not parse near line 5"),
        ("a.py", "        raise", "    raise", "the result does not parse near line 2"),
        ("a.json", "1", "1,", "the result does not parse as JSON near line 1"),
        ("a.rb", "order.id", "order", "this file's language cannot be parsed"),
    ];
    for (path, find, replace, expected) in cases {
        assert_eq!(verdict(path, find, replace), expected, "{path}: {replace}");
    }
}

#[test]
fn an_old_flaw_is_not_held_against_the_edit() {
    let before = "def f(a):\n    try:\n        g(a)\n    except OSError:\n        pass\n\nx = 1\n  y = 2\n";
    check_edit("a.py", before, &before.replace("g(a)", "g(a or 0)")).unwrap();
}
