# shellcheck shell=sh
# Runs FRR with the config file in $1, as the first process of its own PID and mount namespaces.
set -e
mount -t tmpfs none /run
mount -t tmpfs none /var/tmp
install -d -o frr -g frr /run/frr
for daemon in zebra bfdd bgpd; do
  "/usr/lib/frr/$daemon" --daemon --config_file /dev/null --vty_port 0
done
vtysh --inputfile "$1"
exec sleep 1d
