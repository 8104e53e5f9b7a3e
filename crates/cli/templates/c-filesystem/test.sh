# The plugin's own tests, which `make test` runs.
set -eu

root=$(mktemp -d)
trap 'rm -r "$root"' EXIT
fs() { opdock --plugin ./lib@name@.so --option "@scheme@.root=$root" fs "$@"; }

echo hello | fs put @scheme@://greeting
actual=$(fs cat @scheme@://greeting)
[ "$actual" = hello ] || { echo "expected hello, but got $actual"; exit 1; }

opdock check lib@name@.so --option "@scheme@.root=$root" --root @scheme@://
