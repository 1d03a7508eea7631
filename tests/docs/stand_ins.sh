# These stand in for commands that would change the machine or take minutes. Each checks what it is given.

PATH="$BIN:$PATH"
mkdir -p .tox/tests/bin
printf '#!/bin/sh\nexec python -m pytest "$@"\n' > .tox/tests/bin/pytest
printf '#!/bin/sh\nexec python "$@" --help\n' > .tox/tests/bin/python # the pages use it only for long runs
chmod +x .tox/tests/bin/*

sudo() { "$@"; }

apt-get() {
  for package in "${@:2}"; do
    [ "$package" = python3-venv ] || grep -q "^$package " "$ROOT/bindep.txt" || return
  done
}

# A new environment is the one that the tests run in.
python3() {
  [ "$1 $2" = "-m venv" ] || return
  mkdir -p "$3/bin" && ln -s "$BIN"/sched* "$3/bin" && touch "$3/bin/activate"
  { echo '#!/bin/bash'; declare -f pip; echo 'pip "$@"'; } > "$3/bin/pip" && chmod +x "$3/bin/pip"
}

pip() {
  case "$1 $2" in
    "install .") ;;
    "install .["*) extra=${2#.[}; grep -q "^${extra%]} =" "$ROOT/setup.cfg" ;;
    *) [ -f "$2/pyproject.toml" ] ;;
  esac
}

tools/demo() { [ -x "$ROOT/tools/demo" ] && conductor-stub demo "$@"; }

tools/check() { [ $# = 0 ] || grep -q "^\[testenv:$2\]" "$ROOT/tox.ini"; }

systemd-sysusers() { command systemd-sysusers --dry-run --root "$MACHINE" "$@"; }

install() { command install "${@:1:3}" "${@:6}"; } # without the group, which does not exist here

systemctl() {
  unit=${*: -1}
  if [ "$1" = reload ]; then
    kill -HUP "$(cat "$MACHINE/$unit.pid")"
    return
  fi
  start=$(sed -n "s|^ExecStart=||p" "$MACHINE/etc/systemd/system/$unit.service" | sed "s|/opt/|$MACHINE&|; s| /etc/| $MACHINE/etc/|")
  $start > "$MACHINE/$unit.log" 2>&1 &
  until grep -q "Ready:" "$MACHINE/$unit.log"; do
    kill -0 $! || { cat "$MACHINE/$unit.log"; return 1; }
    sleep 0.1
  done
}
