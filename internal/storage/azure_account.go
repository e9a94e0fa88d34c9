package storage

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
)

// bindAccount ties an Azure entry to its account, so that its key or token never goes to another
// account that a log names.
func (e *entry) bindAccount() error {
	if err := e.expandConnectionString(); err != nil {
		return err
	}
	account := cmp.Or(e.Account, e.prefix.Account)
	switch {
	case account == "":
		return nil
	case !azureHostPattern.MatchString(azureHost(account, "blob")):
		return errors.New("an account's name is 3 to 24 lower-case letters and digits")
	case e.prefix.Account == "":
		e.prefix.Account = account
	case accountName(account) != accountName(e.prefix.Account):
		return fmt.Errorf("the prefix is not in account %s", account)
	}
	return nil
}

func accountName(account string) string {
	name, _, _ := strings.Cut(account, ".")
	return name
}

// expandConnectionString fills in what a connection string gives. The SDK can read one too, but does
// not tell which account it is for.
func (e *entry) expandConnectionString() error {
	if e.ConnectionString == "" {
		return nil
	}
	fields := map[string]string{}
	for field := range strings.SplitSeq(string(e.ConnectionString), ";") {
		name, value, _ := strings.Cut(strings.TrimSpace(field), "=")
		fields[strings.ToLower(name)] = value
	}
	e.AccountKey, e.SASToken = Secret(fields["accountkey"]), Secret(fields["sharedaccesssignature"])
	if e.AccountKey == "" && e.SASToken == "" {
		return errors.New("the connection string has neither AccountKey nor SharedAccessSignature")
	}
	e.Endpoint, e.Account = cmp.Or(e.Endpoint, fields["blobendpoint"]), cmp.Or(fields["accountname"], e.Account)
	if suffix := fields["endpointsuffix"]; suffix != "" && suffix != azurePublicDomain && e.Endpoint == "" {
		e.Account += "." + suffix
	}
	if endpoint, err := url.Parse(e.Endpoint); err == nil && e.Account == "" {
		// An emulator has the account in its path, and Azure in its host name.
		e.Account = cmp.Or(strings.Trim(endpoint.Path, "/"), accountName(endpoint.Hostname()))
	}
	return nil
}

// azureEnvironment reads the variables of the Azure CLI, and their spellings in Delta's libraries.
func azureEnvironment() (*entry, error) {
	first := func(names ...string) string {
		for _, name := range names {
			if value := os.Getenv("AZURE_STORAGE_" + name); value != "" {
				return value
			}
		}
		return ""
	}
	found := &entry{
		prefix:           Location{Scheme: Azure},
		Account:          first("ACCOUNT", "ACCOUNT_NAME"),
		AccountKey:       Secret(first("KEY", "ACCOUNT_KEY")),
		SASToken:         Secret(first("SAS_TOKEN", "SAS_KEY")),
		ConnectionString: Secret(first("CONNECTION_STRING")),
		Endpoint:         first("SERVICE_ENDPOINT", "ENDPOINT"),
	}
	if err := cmp.Or(found.bindAccount(), checkEndpoint(found.Endpoint)); err != nil {
		return &entry{prefix: Location{Scheme: Azure}}, fmt.Errorf("the AZURE_STORAGE_ variables: %w", err)
	}
	return found, nil
}

// addAzureEnvironment fills in what the entry leaves open, if the variables are for its account.
func (e *entry) addAzureEnvironment(environment *entry, environmentErr error) error {
	switch {
	case environmentErr != nil && (!e.hasCredentials || e.prefix.Account == ""):
		return environmentErr
	case e.prefix.Account == "":
		return errors.New("no storage account is named: set AZURE_STORAGE_ACCOUNT, or write abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH")
	case !azureHostPattern.MatchString(azureHost(e.prefix.Account, "blob")):
		return fmt.Errorf("%q is not the name of a storage account", e.prefix.Account)
	case environment.prefix.Account != "" && environment.prefix.Account != e.prefix.Account:
		return nil
	}
	e.Endpoint = cmp.Or(e.Endpoint, environment.Endpoint)
	if !e.hasCredentials {
		e.AccountKey, e.SASToken = environment.AccountKey, environment.SASToken
	}
	return nil
}

// Canonical gives an Azure location that names no account the one that is configured for it, so that
// two spellings of one location are equal.
func (r *Router) Canonical(at Location) Location {
	if at.Scheme != Azure || at.Account != "" {
		return at
	}
	for _, e := range r.entries {
		if e.prefix.Account != "" && e.covers(at) {
			at.Account = e.prefix.Account
			return at
		}
	}
	environment, _ := r.azureEnvironment() // its error is reported when a client is made
	at.Account = environment.prefix.Account
	return at
}
