#!/bin/dash
# shellcheck shell=dash
# Takes over from a guest's first process: unpacks Debian, and starts its systemd, with the lab's
# console as a service.
set -e

units=/debian/etc/systemd/system
mkdir /debian
mount -t tmpfs -o mode=755,size=700m debian /debian
tar -xf /bin/root.tar -C /debian
cp /bin/package.deb /bin/console /debian/root/
ln -s /dev/null $units/serial-getty@ttyS0.service
ln -s ../console.service $units/multi-user.target.wants/
cat >$units/console.service <<END
[Unit]
After=multi-user.target
[Service]
Environment=SYSTEMD_PAGER= SYSTEMD_COLORS=0 TERM=dumb
ExecStart=/root/console 0
END
# The guest has no udev to do this.
modprobe tun
chmod 666 /dev/net/tun
mount --move /dev /debian/dev
exec switch_root /debian /lib/systemd/systemd --show-status=no
