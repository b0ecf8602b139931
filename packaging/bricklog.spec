# packaging/build gives the version, the date and the staged files.
# gzip is what the rpm of Enterprise Linux 7 can unpack.
%global _binary_payload w9.gzdio
%global _build_id_links none
%global __os_install_post %{nil}

Name: bricklog
Version: %{bricklog_version}
Release: 1
Summary: Read GlusterFS changelogs, and mirror a volume from them
License: MIT or ASL 2.0
Group: System Environment/Daemons
Packager: The bricklog project

%description
It does the jobs of libgfchangelog, glusterfind and the geo-replication worker.

%install
mkdir -p %{buildroot}/etc/bricklog
cp -a %{staged} %{buildroot}/usr
mv %{buildroot}/usr/share/doc/bricklog/example.toml %{buildroot}/etc/bricklog

%post
if [ -d /run/systemd/system ]; then systemctl daemon-reload && systemctl try-restart 'bricklog@*' || :; fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then systemctl stop 'bricklog@*' || :; fi

%postun
if [ -d /run/systemd/system ]; then systemctl daemon-reload || :; fi

%files
%dir /etc/bricklog
%config(noreplace) /etc/bricklog/example.toml
/usr/bin/bricklog
/usr/lib/systemd/system/bricklog@.service
/usr/share/bash-completion/completions/bricklog
/usr/share/fish/vendor_completions.d/bricklog.fish
/usr/share/zsh/site-functions/_bricklog
%doc /usr/share/doc/bricklog
%doc /usr/share/man/man1/*

%changelog
* %{today} The bricklog project - %{bricklog_version}-1
- See the manual in /usr/share/doc/bricklog.
