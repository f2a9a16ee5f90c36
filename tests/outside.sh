#!/usr/bin/env bash
# Runs the README's example in a new crate outside the checkout, and checks that a build with
# another version of a dependency does not load the code that the first has stored.
# Usage: tests/outside.sh package|git [DEFAULT FEATURES: true|false]
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD crate=$(mktemp -d)
trap 'rm -rf "$crate"' EXIT
export CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}/outside")

case $1 in
package)
    rm -rf "$CARGO_TARGET_DIR/package"
    cargo package --quiet --allow-dirty --no-verify
    mkdir "$crate/packaged"
    tar -xzf "$CARGO_TARGET_DIR"/package/redpoll-*.crate -C "$crate/packaged" --strip-components 1
    # Editors leave such links.
    ln -s nowhere "$crate/packaged/src/.#lib.rs"
    source='path = "packaged"'
    ;;
git) source="git = \"file://$root\", rev = \"$(git rev-parse HEAD)\"" ;;
*) exit 2 ;;
esac

mkdir "$crate/src"
cp Cargo.lock "$crate"
{
    echo 'fn main() -> redpoll::Result<()> {'
    awk '/^```/ { if (inside) exit; inside = /rust/; next } inside { sub(/^# /, ""); print }' README.md
    echo '}'
} >"$crate/src/main.rs"
cat >"$crate/Cargo.toml" <<END
[package]
name = "outside"
edition = "2024"

[dependencies]
redpoll = { $source, default-features = ${2:-true} }

[profile.dev]
debug = false
END
cd "$crate"
cargo run --quiet | grep damp

cat >src/main.rs <<'END'
fn main() -> redpoll::Result<()> {
    let jit = redpoll::Jit::new_with(&redpoll::Settings::new().disk_cache("code"))?;
    jit.formula::<f64, f64>("x + 1")?;
    println!("{}", jit.cache_stats().loads);
    Ok(())
}
END
loads="$(cargo run --quiet) $(cargo run --quiet)"
cargo update --quiet strsim --precise 0.11.0
test "$loads $(cargo run --quiet)" = "0 1 0"
