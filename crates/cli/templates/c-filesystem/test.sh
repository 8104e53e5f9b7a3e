# The plugin's own tests, which `make test` runs.
set -eu

root=$(mktemp -d)
trap 'rm -r "$root"' EXIT
fs() { opdock --plugin ./@library@ --option "@scheme@.root=$root" fs "$@"; }

echo hello | fs put @scheme@://greeting
actual=$(fs cat @scheme@://greeting)
[ "$actual" = hello ] || { echo "expected hello, but got $actual"; exit 1; }

opdock check @library@ --option "@scheme@.root=$root" --root @scheme@://
