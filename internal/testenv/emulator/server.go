// Package emulator runs MinIO, Azurite and a fake GCS on loopback, and puts each bucket behind a proxy
// that counts, delays and breaks requests.
package emulator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/fsouza/fake-gcs-server/fakestorage"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
)

// The credentials that the emulators accept.
const (
	S3KeyID      = "testkey"
	S3Secret     = "testsecret123"
	AzureAccount = "testaccount"
	azureKey     = "dGVzdC1rZXktb2YtdGhlLWVtdWxhdG9y"
)

const s3Region = "us-east-1"

// Clouds are the schemes that have an emulator.
var Clouds = []storage.Scheme{storage.S3, storage.GCS, storage.Azure}

var programs = map[storage.Scheme]string{storage.S3: "peers/bin/minio", storage.Azure: "azurite/node_modules/.bin/azurite-blob"}

// server is one running emulator. It ends with this process at the latest.
type server struct {
	scheme     storage.Scheme
	url        string
	makeBucket func(name string) error
	lifeline   io.Closer // the supervisor's standard input
}

func start(scheme storage.Scheme) (*server, error) {
	s := &server{scheme: scheme}
	if scheme == storage.GCS {
		return s, s.startGCS()
	}
	var err error
	for range 3 { // another process may take the port first
		if err = s.startProgram(); err == nil {
			break
		}
	}
	return s, err
}

func (s *server) startGCS() error {
	fake, err := fakestorage.NewServerWithOptions(fakestorage.Options{Scheme: "http", PublicHost: "127.0.0.1"})
	if err != nil {
		return err
	}
	s.url = fake.URL()
	s.makeBucket = func(name string) error {
		fake.CreateBucketWithOpts(fakestorage.CreateBucketOpts{Name: name})
		return nil
	}
	return nil
}

// supervisor runs a server until its standard input closes, which happens however this process ends.
const supervisor = `dir=$1; shift; "$@" >"$dir/log" 2>&1 & read -r _; kill -9 $!; wait; rm -rf "$dir"`

func (s *server) startProgram() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	address := listener.Addr().String()
	listener.Close()
	dir, err := os.MkdirTemp("", "deltamount-emulator-")
	if err != nil {
		return err
	}
	command := exec.Command("sh", "-c", supervisor, "sh", dir, testenv.PeerPath(programs[s.scheme]))
	command.Dir, s.url = dir, "http://"+address
	command.Env = []string{"HOME=" + dir, "PATH=" + os.Getenv("PATH")}
	if s.scheme == storage.S3 {
		command.Args = append(command.Args, "server", filepath.Join(dir, "data"), "--address", address, "--quiet")
		command.Env = append(command.Env, "MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off",
			"MINIO_ROOT_USER="+S3KeyID, "MINIO_ROOT_PASSWORD="+S3Secret)
		s.makeBucket = s.makeS3Bucket
	} else {
		host, port, _ := net.SplitHostPort(address) // the listener gave it
		command.Args = append(command.Args, "--blobHost", host, "--blobPort", port, "--inMemoryPersistence",
			"--disableTelemetry", "--skipApiVersionCheck", "--silent")
		command.Env = append(command.Env, "AZURITE_ACCOUNTS="+AzureAccount+":"+azureKey)
		s.makeBucket = s.makeAzureContainer
	}
	s.lifeline, err = command.StdinPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	if err := s.awaitReady(); err != nil {
		log, _ := os.ReadFile(filepath.Join(dir, "log")) // it may have written none
		s.lifeline.Close()
		_ = command.Wait() // only reaps it
		return fmt.Errorf("%s did not start: %w\n%s", programs[s.scheme], err, log)
	}
	return nil
}

func (s *server) awaitReady() (err error) {
	client := http.Client{Timeout: 10 * time.Second}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		var response *http.Response
		if response, err = client.Get(s.url + "/minio/health/cluster"); err != nil {
			continue
		}
		_, _ = io.Copy(io.Discard, response.Body)
		response.Body.Close()
		if err = errors.New(response.Status); s.scheme == storage.Azure || response.StatusCode == http.StatusOK {
			return nil
		}
	}
	return err
}

func (s *server) awsConfig() aws.Config {
	return aws.Config{Region: s3Region, BaseEndpoint: &s.url, Credentials: credentials.NewStaticCredentialsProvider(S3KeyID, S3Secret, "")}
}

func (s *server) makeS3Bucket(name string) error {
	client := s3.NewFromConfig(s.awsConfig(), func(o *s3.Options) { o.UsePathStyle = true })
	_, err := client.CreateBucket(context.Background(), &s3.CreateBucketInput{Bucket: &name})
	return err
}

func (s *server) makeAzureContainer(name string) error {
	client, err := azblob.NewClientFromConnectionString(connectionString(s.url), nil)
	if err == nil {
		_, err = client.CreateContainer(context.Background(), name, nil)
	}
	return err
}

func connectionString(url string) string {
	return fmt.Sprintf("DefaultEndpointsProtocol=http;AccountName=%s;AccountKey=%s;BlobEndpoint=%s/%[1]s;", AzureAccount, azureKey, url)
}
