# shellcheck shell=bash
# Stands in for what a namespace lacks: packages, an editor, and systemd. Every shell of a test
# machine reads this first.

sudo() { "$@"; }
apt-get() { :; }
packaging/build-deb() { :; }
# The shipped files already have the example's values.
sudoedit() { test -f "$1"; }
# The lab's `node` command is spill-node, but ends with its standard input. This one never ends.
spill-node() { "$LAB" node "$@" 0<>/run/never; }

systemctl() {
  local verb=$1 unit
  shift
  if [ "$1" = --now ]; then
    verb=$verb-now
    shift
  elif [ "$1" = --signal ]; then
    verb=$verb-$2
    shift 2
  fi
  for unit; do
    case $verb in
      enable | disable) ;;
      enable-now | start) start_unit "$unit" ;;
      disable-now | stop) stop_unit "$unit" ;;
      restart) stop_unit "$unit" && start_unit "$unit" ;;
      # The unit has Restart=on-failure.
      kill-KILL) signal_unit KILL "$unit" && stop_unit "$unit" && start_unit "$unit" ;;
      reload) spill-node reload --control "/run/spillway/${unit#*@}.sock" ;;
      *) return 1 ;;
    esac
  done
}

# Starts a node by the command line of the shipped unit, and waits for its control socket.
start_unit() {
  local command socket
  if [ "$1" = bird ]; then
    printf '%s\n' 'log stderr all;' 'include "/etc/bird/bird.conf";' > /run/bird/logged.conf
    command=(bird -f -c /run/bird/logged.conf) socket=/run/bird/bird.ctl
  else
    local line
    line=$(sed -n 's|^ExecStart=/usr/bin/spill-node ||p' "$SERVICE")
    line=${line//'%i'/${1#*@}}
    read -ra command <<< "${line//\$\{CONFIG\}/$(sed -n 's/^Environment=CONFIG=//p' "$SERVICE")}"
    command=("$LAB" node "${command[@]}") socket=/run/spillway/${1#*@}.sock
  fi
  rm -f "$socket"
  "${command[@]}" 0<>/run/never >> /run/log 2>&1 &
  echo $! > "/run/${1%@*}.pid"
  until [ -S "$socket" ]; do
    kill -0 $! || { cat /run/log >&2; return 1; }
    sleep 0.02
  done
}

stop_unit() {
  if [ -f "/run/${1%@*}.pid" ]; then
    signal_unit TERM "$1" || true
    while signal_unit 0 "$1" 2> /dev/null; do sleep 0.02; done
    rm "/run/${1%@*}.pid"
  fi
}

signal_unit() { kill "-$1" "$(< "/run/${2%@*}.pid")"; }

# Starts FRR as root, with these daemons beside zebra.
start_frr() {
  echo 'root:x:0:0::/:' > /etc/passwd
  printf '%s\n' root:x:0: frrvty:x:1:root > /etc/group
  mount -t tmpfs none /var/tmp
  mkdir /run/frr /etc/frr /etc/pam.d
  printf '%s required pam_permit.so\n' auth account > /etc/pam.d/frr
  touch /etc/frr/vtysh.conf
  for daemon in zebra "$@"; do
    "/usr/lib/frr/$daemon" -d -u root -g root -f /dev/null --vty_port 0 >> /run/log 2>&1
  done
}
