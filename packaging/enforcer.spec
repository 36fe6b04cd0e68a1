%global __os_install_post %{nil}
# BPF bytecode is an ELF file, but for no architecture.
%global _binaries_in_noarch_packages_terminate_build 0

Name: enforcer
Version: @VERSION@
Release: 1
Summary: Negotiated memory limits for tasks
License: LicenseRef-not-yet-chosen
Packager: @MAINTAINER@
BuildArch: noarch
AutoReqProv: no
Requires: python3 >= 3.11, libbpf >= 1.0, python3-cffi, python3-click, python3-prometheus_client
Requires: python3-psutil, python3-pyroute2, python3-tqdm
Suggests: python3-bcc

%description
@SUMMARY@.

%install
cp -a %{staged}/. %{buildroot}

%post
python3 -m compileall -q /usr/share/enforcer
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    # Never enforcer-tasks.service: tasks run on through an upgrade.
    systemctl try-restart enforcer.service enforcer-metrics.service || :
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now enforcer.service enforcer-metrics.service
    enforcer release && systemctl stop enforcer-tasks.service || :
fi
if [ "$1" = 0 ]; then
    find /usr/share/enforcer -name __pycache__ -prune -exec rm -r {} +
    rm -rf /run/enforcer
fi

%files
%dir /etc/enforcer
%dir /etc/enforcer/limits.d
%config(noreplace) /etc/enforcer/enforcer.toml
/usr/bin/enforcer
/usr/lib/systemd/system/*
/usr/share/enforcer
/usr/share/doc/enforcer
/usr/share/man/man1/*
/usr/share/bash-completion/completions/*
/usr/share/zsh/vendor-completions/*
/usr/share/fish/vendor_completions.d/*
