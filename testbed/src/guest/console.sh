#!/bin/dash
# shellcheck shell=dash
# Runs each line that comes in on the console, and then prints "@@" and the exit status. It first
# prints its argument in the same way, as the status of the boot.

exec </dev/ttyS0 >/dev/ttyS0 2>&1
stty raw -echo
printf '\n@@ %s\n' "$1"
while read -r line; do
  command eval "$line" </dev/null
  printf '\n@@ %s\n' "$?"
done
poweroff -f
