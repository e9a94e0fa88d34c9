package storage_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
)

// impatient is a timeout that a healthy emulator meets even on a busy machine.
const impatient = 2 * time.Second

var (
	refusals  = []emulator.Failure{emulator.ServerError, emulator.Throttle}
	breakages = []emulator.Failure{emulator.Disconnect, emulator.TruncateBody, emulator.LoseReply}
	denials   = []emulator.Failure{emulator.Deny, emulator.Expire}
	stalls    = []emulator.Failure{emulator.Stall, emulator.StallBody}
)

// eachFailure starts its cases all at once, past the limit on parallel tests, since they mostly wait.
func eachFailure(t *testing.T, failures []emulator.Failure, test func(subject, *emulator.Proxy, emulator.Failure)) {
	t.Parallel()
	done := make(chan bool)
	for _, scheme := range emulator.Clouds {
		for _, failure := range failures {
			go func() {
				done <- t.Run(string(scheme)+"/"+string(failure), func(t *testing.T) {
					bucket := emulator.New(t, scheme)
					Check(t, bucket.Direct.Replace(t.Context(), bucket.Location("root/old"), []byte(oldContent)))
					test(inBucket(t, bucket, impatient), bucket.Proxy, failure)
				})
			}()
		}
	}
	for range len(emulator.Clouds) * len(failures) {
		<-done
	}
}

var oldContent = randomText(100_000)

func TestPassingFailuresAreRepeated(t *testing.T) {
	eachFailure(t, slices.Concat(refusals, breakages, stalls), func(s subject, proxy *emulator.Proxy, failure emulator.Failure) {
		fault := emulator.Fault{Failure: failure, Times: 1}
		proxy.Inject(fault)
		s.wantContent("old", oldContent)
		proxy.Inject(fault)
		s.wantNames(s.root, "", "old")
		proxy.Inject(fault)
		reachesStore := failure == emulator.LoseReply || failure == emulator.TruncateBody || failure == emulator.StallBody
		if err := s.create("new", "content"); err != nil && (!reachesStore || !errors.Is(err, fs.ErrExist)) {
			s.t.Errorf("create gave %v", err)
		}
		s.wantContent("new", "content")
	})
}

func TestLastingFailuresAreErrorsUntilTheyEnd(t *testing.T) {
	eachFailure(t, slices.Concat(refusals, breakages, denials, stalls[1:]), func(s subject, proxy *emulator.Proxy, failure emulator.Failure) {
		proxy.Inject(emulator.Fault{Failure: failure})
		results := make(chan error)
		go func() { _, err := s.content("old"); results <- err }()
		go func() { _, err := s.content("absent"); results <- err }()
		go func() { _, err := s.names(s.root, ""); results <- err }()
		for range 3 {
			err := <-results
			if errors.Is(err, fs.ErrNotExist) && s.root.Scheme == Azure && strings.Contains(string(failure), "body") {
				continue // its header says so, whatever becomes of the body
			}
			if err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), s.root.String()) ||
				errors.Is(err, fs.ErrPermission) != slices.Contains(denials, failure) {
				s.t.Errorf("got %v", err)
			}
		}
		if count := proxy.Counts().Requests; count > 40 {
			s.t.Errorf("three calls made %d requests", count)
		}
		proxy.Heal()
		s.wantContent("old", oldContent)
	})
}

func TestStoreThatHungGetsOneShortAttempt(t *testing.T) {
	eachFailure(t, []emulator.Failure{emulator.Stall}, func(s subject, proxy *emulator.Proxy, failure emulator.Failure) {
		proxy.Inject(emulator.Fault{Failure: failure})
		for _, want := range []string{"attempt 2: the store made no progress for 2s", "old: the store made no progress for 1s"} {
			if _, err := s.content("old"); err == nil || !strings.Contains(err.Error(), want) {
				s.t.Errorf("got %v, want %q", err, want)
			}
		}
		proxy.Heal()
		s.wantContent("old", oldContent)
	})
}

func TestCreateSaysWhetherItMayHaveWritten(t *testing.T) {
	eachFailure(t, []emulator.Failure{emulator.Deny, emulator.LoseReply}, func(s subject, proxy *emulator.Proxy, failure emulator.Failure) {
		proxy.Inject(emulator.Fault{Failure: failure, Times: 1})
		proxy.Inject(emulator.Fault{Failure: emulator.Deny})
		err := s.create("new", "content")
		proxy.Heal()
		_, readErr := s.content("new")
		wrote := failure == emulator.LoseReply
		if err == nil || errors.Is(err, ErrUnknownOutcome) != wrote || (readErr == nil) != wrote {
			s.t.Errorf("create gave %v, then read gave %v", err, readErr)
		}
	})
}

func TestCreateWithNoConnectionIsADefiniteFailure(t *testing.T) {
	t.Parallel()
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) {
		bucket.Proxy.Close()
		if err := inBucket(t, bucket, impatient).create("new", "x"); err == nil || errors.Is(err, ErrUnknownOutcome) {
			t.Errorf("got %v", err)
		}
	})
}

func TestCancelEndsAStalledRequest(t *testing.T) {
	t.Parallel()
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) {
		s := inBucket(t, bucket, time.Hour)
		ctx, cancel := context.WithCancel(t.Context())
		bucket.Proxy.Inject(emulator.Fault{Failure: emulator.Stall, Match: func(emulator.Request) bool { cancel(); return true }})
		if err := s.Create(ctx, s.root, strings.NewReader("x"), 1); !errors.Is(err, ErrUnknownOutcome) {
			t.Errorf("create gave %v", err)
		}
		if _, err := s.Stat(ctx, s.root); !errors.Is(err, context.Canceled) {
			t.Errorf("stat gave %v", err)
		}
	})
}

func TestResumedBodyNeverMixesRevisions(t *testing.T) {
	eachFailure(t, []emulator.Failure{emulator.TruncateBody}, func(s subject, proxy *emulator.Proxy, failure emulator.Failure) {
		proxy.Inject(emulator.Fault{Failure: failure, Times: 1})
		body := Must(s.Read(s.t.Context(), s.root.Join("old"), 0, -1))
		defer body.Close()
		Check(s.t, s.Replace(s.t.Context(), s.root.Join("old"), make([]byte, len(oldContent))))
		if _, err := io.ReadAll(body); err == nil || !strings.Contains(err.Error(), "replaced") {
			s.t.Errorf("got %v", err)
		}
	})
}

func TestSlowConsumerIsNoStall(t *testing.T) {
	eachFailure(t, []emulator.Failure{"none"}, func(s subject, proxy *emulator.Proxy, _ emulator.Failure) {
		body := Must(s.Read(s.t.Context(), s.root.Join("old"), 0, -1))
		defer body.Close()
		time.Sleep(impatient * 5 / 4)
		if got := Must(io.ReadAll(body)); string(got) != oldContent || proxy.Counts().Requests != 1 {
			s.t.Errorf("read %d bytes in %v", len(got), proxy.Requests())
		}
	})
}

func TestLargeCreateRepeatsOnlyWhatFailed(t *testing.T) {
	t.Parallel()
	content := randomText(PartSize + 1000)
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) {
		s := inBucket(t, bucket, time.Minute)
		for _, failure := range []emulator.Failure{emulator.ServerError, emulator.Disconnect} {
			before := bucket.Proxy.Counts().Requests
			bucket.Proxy.Inject(emulator.Fault{Failure: failure, Skip: 1, Times: 1})
			Check(t, s.create(string(failure), content))
			// Two parts, one of them twice; a request to begin, except in Azure; and one to end, except in GCS.
			if got, want := bucket.Proxy.Counts().Requests-before, map[Scheme]int{S3: 5, GCS: 4, Azure: 4}[bucket.Scheme]; got != want {
				t.Errorf("%s: made %d requests, want %d", failure, got, want)
			}
			s.wantContent(string(failure), content)
		}
	})
}

func TestLargeCreateGivesUpOnALastingFailure(t *testing.T) {
	content := randomText(PartSize + 1000)
	eachFailure(t, []emulator.Failure{emulator.ServerError, emulator.Stall}, func(s subject, proxy *emulator.Proxy, failure emulator.Failure) {
		proxy.Inject(emulator.Fault{Failure: failure})
		// Each of six uploads to GCS may try six times to begin.
		most := map[emulator.Failure]int{emulator.ServerError: 36, emulator.Stall: 4}[failure]
		if err := s.create("large", content); err == nil || proxy.Counts().Requests > most {
			s.t.Errorf("got %v after %d requests", err, proxy.Counts().Requests)
		}
	})
}

func TestStoreThatIgnoresTheConditionIsDetectedOnce(t *testing.T) {
	eachFailure(t, []emulator.Failure{emulator.IgnoreCondition}, func(s subject, proxy *emulator.Proxy, failure emulator.Failure) {
		proxy.Inject(emulator.Fault{Failure: emulator.Deny})
		if err := s.CheckAtomicCreate(s.t.Context(), s.root); !errors.Is(err, fs.ErrPermission) {
			s.t.Errorf("when denied: %v", err)
		}
		proxy.Heal()
		proxy.Reset()
		proxy.Inject(emulator.Fault{Failure: failure})
		for _, table := range []Location{s.root, s.root.Join("other")} {
			if err := s.CheckAtomicCreate(s.t.Context(), table); !errors.Is(err, ErrNotAtomic) {
				s.t.Errorf("got %v", err)
			}
		}
		if requests := proxy.Requests(); len(requests) != 3 {
			s.t.Errorf("made %v", requests)
		}
		s.wantNames(s.root, "", "old")
	})
}

func TestObserveSeesEachOperation(t *testing.T) {
	var seen []Operation
	router := Must(NewRouter(Config{Observe: func(o Operation) { o.Took = 0; seen = append(seen, o) }}))
	s := subject{router, t, Must(ParseLocation(t.TempDir()))}
	Check(t, s.create("a/b", "four"))
	s.wantContent("a/b", "four")
	_, _ = s.content("absent")
	_, _ = s.content("a")
	want := []Operation{{Local, "create", 4, 0, false}, {Local, "read", 4, 0, false}, {Local, "read", 0, 0, false}, {Local, "read", 0, 0, true}}
	if !slices.Equal(seen, want) {
		t.Errorf("got %v", seen)
	}
}
