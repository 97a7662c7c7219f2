"""How a synthesizer is started in its own image, with its streams led through the shared volume.

The image may have no shell, so the script runs in a static BusyBox that the first container leaves there.
`spec.command` is the script's arguments, and is never part of its text.
"""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from fleet.compositions.errors import SynthesisFailed
from fleet.compositions.runners.environment import check_value
from fleet.compositions.runners.limits import MAX_OUTPUT_BYTES
from fleet.compositions.runners.pod.courier import MAX_STDERR_BYTES, SHARED, SHELL
from fleet.compositions.runners.pod.warm_courier import CLEAN, ORDERS, REPLIES, WORK

_BOX = SHARED / SHELL


def _launch(tmp: Path) -> str:
    """A subshell, which keeps the script's variables from replacing any that the image sets.

    The program is looked up here, because BusyBox would prefer its own `sed` or `sh` to the image's.
    """
    return f"""\
(
  fleet_program=$(
    case $1 in */*) echo "$1"; exit;; esac
    set -f; IFS=:
    for folder in $PATH; do
      if [ -f "${{folder:-.}}/$1" ] && [ -x "${{folder:-.}}/$1" ]; then echo "${{folder:-.}}/$1"; exit; fi
    done
  )
  case $fleet_program in
    "") echo "$1: not found on the image's PATH" >&2; exit 127;;
    *=*) echo "$fleet_program: a program's path cannot contain =" >&2; exit 126;;
  esac
  shift
  set -- "$fleet_program" "$@"
  . {SHARED}/variables
  exec {_BOX} setsid {_BOX} env -- TMPDIR={tmp} "$@"
) <{SHARED}/stdin >{SHARED}/stdout.pipe 2>{SHARED}/stderr.pipe"""


# - The program's process group is killed, so that what it left in the background cannot hold the pipes.
# - The script itself succeeds, so that the last container runs and reports the status.
_ONCE = f"""\
{_BOX} head -c {MAX_OUTPUT_BYTES + 1} <{SHARED}/stdout.pipe >{SHARED}/stdout &
{_BOX} tail -c {MAX_STDERR_BYTES} <{SHARED}/stderr.pipe >{SHARED}/stderr &
{_launch(SHARED / "tmp")} &
program=$!
wait $program 2>/dev/null
echo $? >{SHARED}/status
kill -KILL -$program 2>/dev/null
wait
"""

# The supervisor of a warm Pod. It reads `start` and `stop` in turn, and replies to each `stop`.
# - As process 1 it cannot be stopped from inside, `kill -1` reaches all others, and they end with it.
# - It waits for nothing but its orders, so it ends as soon as `relay` does.
# - `fleet_traces` lists what a program can leave behind outside its folder: files in /dev/shm or in an
#   image's own volumes, System V objects, and lowered limits. The kubelet writes /etc/hosts anew for each
#   container, so the first list is taken once `relay` runs.
_SUPERVISOR = f"""\
if [ $$ != 1 ] || {_BOX} cat /proc/1/environ >/dev/null 2>&1; then
  echo "a warm Pod needs a process namespace of its own, whose process 1 cannot be traced" >&2; exit 1
fi
exec 3<{ORDERS} 4>{REPLIES}
fleet_writable=$(
  while read -r _ path type options _; do
    case $path:$type:$options in {WORK}:*|*:proc:*|*:sysfs:*|*:cgroup:*|*:cgroup2:*|*:devpts:*) ;;
      *:rw|*:rw,*) printf "${{path//%/%%}}\\n";;
    esac
  done </proc/self/mounts
)
fleet_traces() {{
  set -f; IFS=$'\\n'
  {_BOX} find $fleet_writable /dev/null -xdev ! -type c -exec {_BOX} stat -c '%n %i %s %a %z' {{}} +
  {_BOX} cat /proc/sysvipc/shm /proc/sysvipc/msg /proc/sysvipc/sem /proc/self/limits
}} 2>&1
fleet_untouched=$(fleet_traces)
echo ready >&4
while read -r fleet_order <&3; do
  (
    exec 3<&- 4>&- 2>/dev/null >{SHARED}/status.pipe
    {_launch(WORK / "tmp")}
    echo $?
  ) &
  read -r fleet_order <&3 || break
  while kill -KILL -1 2>/dev/null; do {_BOX} true; done 2>/dev/null
  wait
  if [ "$(fleet_traces)" = "$fleet_untouched" ]; then echo {CLEAN}; else echo touched; fi >&4
done
"""


def wrapped(command: Sequence[str], *, warm: bool = False) -> list[str]:
    """A container's command. The kubelet expands `$(NAME)` in it, and turns `$$` back into `$`."""
    words = str(_BOX), "sh", "-c", _SUPERVISOR if warm else _ONCE, "synthesizer", *command
    return [word.replace("$", "$$") for word in words]


def variables_file(variables: Mapping[str, str]) -> bytes:
    """Puts the variables before the command, as arguments of `env`.

    In the Pod's spec they would be on show, and would steer the script. A shell would drop `app.mode`.
    """
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name:
            raise SynthesisFailed(f"synthesisEnv: {name[:100]!a} is not a valid variable name")
        check_value(name, value)
    return f'set -- {shlex.join(f"{name}={value}" for name, value in variables.items())} "$@"\n'.encode()
