# The plugin's own tests, which `make test` runs.
set -eu

actual=$(opdock --plugin ./@library@ run @Op@ '[-1, 2]' --attr alpha=0.5 | tail -n 1)
[ "$actual" = '[-0.5, 2.0]' ] || { echo "expected [-0.5, 2.0], but got $actual"; exit 1; }

opdock check @library@
