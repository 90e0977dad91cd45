//! What a path's name says about the file. Paths are separated by `/`.

use std::path::Path;

use super::language::Language;
use crate::signal::is_secret_name;

const SECRET_EXTENSIONS: [&str; 15] = [
    "pem", "key", "p8", "p12", "pfx", "der", "jks", "keystore", "keytab", "kdbx", "ppk", "gpg", "env", "tfstate",
    "tfvars",
];
const SECRET_WORDS: [&str; 11] = [
    "secret",
    "credential",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "kubeconfig",
    "netrc",
    "pgpass",
    "service-account",
    "service_account",
];
const INSTALLED_FOLDERS: [&str; 5] = ["node_modules", "site-packages", "dist-packages", "__pycache__", "venv"];
/// These are also fair names for a package, so they count only beside a manifest.
const OUTPUT_FOLDERS: [&str; 4] = ["target", "build", "dist", "out"];
const MANIFESTS: [&str; 7] =
    ["Cargo.toml", "pom.xml", "build.gradle", "build.gradle.kts", "package.json", "pyproject.toml", "setup.py"];
const LIBRARY_FOLDERS: [&str; 3] = ["vendor", ".cargo", ".rustup"];
const TOOLCHAIN_PLACES: [&str; 5] = ["/pkg/mod/", "/usr/local/go/", "/usr/lib/go", "/lib/python3", "/rustc/"];
const TEST_FOLDERS: [&str; 5] = ["test", "tests", "__tests__", "__mocks__", "testdata"];

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn stem(path: &str) -> &str {
    file_name(path).split('.').next().unwrap_or(path)
}

pub fn is_hidden(path: &str) -> bool {
    path.split('/').any(|name| name.starts_with('.'))
}

/// Code that handles secrets, such as `credentials.go`, is not a store of them. It is read, and redacted.
pub fn holds_secrets(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    Language::of(&path).is_none()
        && (SECRET_WORDS.iter().any(|word| path.contains(word))
            || file_name(&path).split('.').skip(1).any(|extension| SECRET_EXTENSIONS.contains(&extension))
            || is_secret_name(stem(&path).trim_end_matches('s')))
}

/// Whether a build or a package manager made this folder, given by its full path.
pub fn is_generated(folder: &Path) -> bool {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    INSTALLED_FOLDERS.contains(&name)
        || (OUTPUT_FOLDERS.contains(&name) && MANIFESTS.iter().any(|manifest| folder.with_file_name(manifest).exists()))
}

pub fn is_library(path: &str) -> bool {
    // `@v` marks the version of a Go module.
    let is_foreign =
        |name: &str| INSTALLED_FOLDERS.contains(&name) || LIBRARY_FOLDERS.contains(&name) || name.contains("@v");
    path.split('/').any(is_foreign) || TOOLCHAIN_PLACES.iter().any(|place| path.contains(place))
}

pub fn is_test(path: &str) -> bool {
    let name = file_name(path);
    let stem = stem(path);
    path.split('/').any(|name| TEST_FOLDERS.contains(&name))
        || ["test", "tests", "conftest"].contains(&stem)
        || stem.starts_with("test_")
        || ["_test", "_tests", "Test", "Tests"].iter().any(|ending| stem.ends_with(ending))
        || [".test.", ".spec."].iter().any(|mark| name.contains(mark))
}
