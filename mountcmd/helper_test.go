package mountcmd

import (
	"slices"
	"strings"
	"testing"
)

func TestMountOptions(t *testing.T) {
	s := newSettings()
	for _, option := range splitOptions(`read-only,rw,_netdev,nofail,allow_other,noexec,x-systemd.idle-timeout=60,,cache_dir="/a,é=c",uid=12,allow-ref=/x,allow-ref=/y`) {
		if err := s.setOption(option); err != nil {
			t.Fatal(err)
		}
	}
	if !s.readOnly || !s.allowOther || s.cacheDir != "/a,é=c" || s.uid != 12 ||
		!slices.Equal(s.kernelOptions, []string{"noexec"}) || !slices.Equal(s.allowRef, locations{"/x", "/y"}) {
		t.Errorf("got %+v", s)
	}
}

func TestBadMountOptions(t *testing.T) {
	for option, want := range map[string]string{
		"password=hunter2": `unknown mount option "password";`,
		"cache-dir":        "cache-dir needs a value",
		"cache-size=lots":  "cache-size: want a size",
		"remount":          "cannot remount",
	} {
		if err := newSettings().setOption(option); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", option, err, want)
		}
	}
}
