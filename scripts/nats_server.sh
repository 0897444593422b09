#!/usr/bin/env bash
# Puts nats-server in .tools/servers/: the one on PATH if it is 2.10.23 or later, or else
# Debian 13's, which also runs on Debian 12. Only the tests and benchmarks use it.
set -euo pipefail
cd "$(dirname "$0")/.."
target=$PWD/.tools/servers/nats-server
[ -x "$target" ] && exit
mkdir -p "$(dirname "$target")"

if version=$(nats-server --version 2>/dev/null) &&
  printf '2.10.23\n%s\n' "${version##*v}" | sort -V -C; then
  exec ln -sf "$(command -v nats-server)" "$target"
fi

mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 2>/dev/null | sed -n 1p) || true
if [ -z "$mirror" ]; then
  echo "Put nats-server 2.10.23 or later on PATH. On Debian, run apt-get update instead." >&2
  exit 1
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial none
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
apart=(-qq -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/none"
  -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o Dir::State::status=/dev/null
  -o "APT::Sandbox::User=$(id -un)")
apt-get "${apart[@]}" update
apt-get "${apart[@]}" download nats-server
dpkg-deb --extract nats-server_*.deb unpacked
mv unpacked/usr/sbin/nats-server "$target"
